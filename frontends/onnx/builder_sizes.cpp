// How a builder makes sizes agree.
#include <algorithm>

#include "base/check.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/builder.h"

namespace tilestitch::onnx {
namespace {

Sym simpler(const Sym& a, const Sym& b) {
  const auto atoms_in = [](const Sym& size) {
    int atoms = 0;
    size.for_each_atom([&](const Atom& /*atom*/) { ++atoms; });
    return atoms;
  };
  return atoms_in(b) < atoms_in(a) ? b : a;
}

}  // namespace

void Builder::adopt_typical_sizes() {
  for (const auto& [name, size] : assumptions_.typical()) {
    if (graph_.symbols.contains(name)) graph_.symbols[name] = size;
  }
  if (outer_ != nullptr) outer_->adopt_typical_sizes();
}

void Builder::expect_sizes_of_arguments(const Sym& size) {
  if (graph_.depends_on_data(size))
    fail("the size {} must be known when compiling, but depends on data", size);
}

std::int64_t Builder::constant(const Sym& size) {
  if (size.is_constant()) return size.constant();
  expect_sizes_of_arguments(size);
  if (!assumptions_.follows_call()) fail<NeedsCall>("the size {} decides the graph", size);
  size.for_each_atom([&](const Atom& it) {
    if (it.is_variable()) assumptions_.equate(Sym::symbol(it.name), graph_.symbols.at(it.name));
  });
  throw PinnedMore{};
}

bool Builder::decide(const Guard& guard) {
  if (const auto outcome = guard.proven()) return *outcome;
  expect_sizes_of_arguments(guard.difference);
  return assumptions_.choose(guard);
}

/// A body may never run, so what it needs must not leave the whole model with only empty inputs.
/// A merged decoder has one branch with a past, and one that is right only without.
bool Builder::is_only_for_body(const Guard& equality) const {
  if (outer_ == nullptr || assumptions_.follows_call()) return false;
  const Sym difference = assumptions_.solved(equality.difference);
  return difference.evaluate(assumptions_.typical()) != 0 &&
         (provably_at_most(0, difference) || provably_at_most(difference, 0));
}

void Builder::check(const Guard& guard, const std::string& message) {
  if (std::ranges::count(checked_, guard) > 0) return;
  checked_.push_back(guard);
  ops::check(ops::guard_value(graph_, guard), message);
}

Sym Builder::equate(const Sym& a, const Sym& b) {
  const Guard guard = Guard::equal(a, b);
  if (const auto outcome = guard.proven()) {
    if (!*outcome) fail("the sizes {} and {} differ", a, b);
  } else if (!graph_.depends_on_data(guard.difference) && !is_only_for_body(guard)) {
    assumptions_.equate(a, b);
    adopt_typical_sizes();
  } else {
    check(guard, fmt::format("the sizes {} and {}{} differ", a, b,
                             graph_.depends_on_data(a - b) ? ", which depend on data," : ""));
  }
  return simpler(a, b);
}

Value Builder::with_size(Value x, std::int64_t axis, const Sym& size) {
  equate(x.size(ops::checked_axis("size", x, axis)), size);
  return ops::slice(x, axis, 0, size);
}

Value Builder::with_shape(Value x, const Shape& shape) {
  if (x.rank() != std::ssize(shape)) fail("{} must have the shape {}", x.type(), shape);
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) x = with_size(x, axis, shape[axis]);
  return x;
}

/// Two sizes that vary are taken to be equal. A call in which one is 1 gets a graph of its own.
Sym Builder::common_size(const Sym& a, const Sym& b) {
  if (a == 1 || a == b) return b;
  if (b == 1) return a;
  if (graph_.depends_on_data(a) != graph_.depends_on_data(b)) {
    const auto [measured, given] = graph_.depends_on_data(a) ? std::pair(a, b) : std::pair(b, a);
    if (decide(Guard::equal(given, 1))) return measured;
    check(Guard::equal((measured - 1) * (measured - given), 0),
          fmt::format("a size that depends on data is neither 1 nor {}", given));
    return given;
  }
  if (assumptions_.follows_call() && !graph_.depends_on_data(a - b) && typical(a) != typical(b)) {
    if (typical(a) == 1) return equate(a, 1), b;
    if (typical(b) == 1) return equate(b, 1), a;
  }
  return equate(a, b);
}

std::vector<Value> Builder::reconciled(std::vector<Value> values, std::int64_t but) {
  Shape common;  // From the last axis.
  for (const Value& it : values) {
    common.resize(std::max(std::ssize(common), it.rank()), 1);
    for (std::int64_t i = but; i < it.rank(); ++i) {
      const Sym& size = it.size(-1 - i);
      if (size.is_constant() && common[i].is_constant() &&
          !ops::broadcast_shapes({{size}, {common[i]}}))
        fail("the shapes of {} do not broadcast", join(values, " and ", &Value::type));
      common[i] = common_size(common[i], size);
    }
  }
  for (Value& it : values) {
    for (std::int64_t i = but; i < it.rank(); ++i) {
      const Sym size = it.size(-1 - i);
      if (size == 1) continue;
      if (graph_.depends_on_data(size) && !graph_.depends_on_data(common[i])) {
        it = ops::slice(it, -1 - i, 0, common[i], min(max(size - 1, 0), 1));  // A 1 repeats.
        continue;
      }
      const bool is_one = !graph_.depends_on_data(size) && typical(size) == 1;
      const bool repeats =
          is_one && (graph_.depends_on_data(common[i]) ||
                     (typical(common[i]) != 1 && !is_only_for_body(Guard::equal(size, common[i]))));
      it = ops::slice(it, -1 - i, 0, repeats ? 1 : common[i]);
    }
  }
  return values;
}

Value Builder::reshape(Value x, const Shape& shape) {
  const Sym count = element_count(x.shape());
  if (element_count(shape) == count) return ops::reshape(x, shape);
  if (Guard::equal(count, element_count(shape)).proven() == false)
    fail("{} cannot take the shape {}", x.type(), shape);
  equate(count, element_count(shape));
  // The type rule accepts counts that differ only by rounding. Those views fuse best.
  bool rounds = false;
  (count - element_count(shape)).for_each_atom([&](const Atom& it) {
    rounds |= !it.is_variable();
  });
  return rounds ? ops::reshape(x, shape)
                : ops::reshape(ops::slice(ops::reshape(x, {count}), 0, 0, element_count(shape)),
                               shape);
}

}  // namespace tilestitch::onnx
