#include "frontends/cpp/tracer/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/check.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ops/random.h"
#include "compiler/ops/steps.h"

namespace tilestitch::detail {
namespace {

thread_local Trace* current_trace = nullptr;

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> serial{0};
  return ++serial;
}

/// A view changes whenever the tensor under it does, so it has that tensor's version.
int version_of(const Slot& slot) { return slot.base ? version_of(*slot.base) : slot.version; }

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.raw_data() == b.raw_data() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

}  // namespace

Trace::Trace(TraceContext& context)
    : context_(context), suspended_(exchange(this)), serial_(next_serial()) {
  symbols().open(graph_);
}

Trace::Trace(Trace& parent, bool repeats) : Trace(parent.context_) {
  parent_ = &parent;
  repeats_ = repeats || parent.repeats_;
}

Trace::~Trace() {
  symbols().close();
  exchange(suspended_);
}

Trace* Trace::current() { return current_trace; }
Trace* Trace::exchange(Trace* trace) { return std::exchange(current_trace, trace); }

Trace& Trace::active() {
  if (current_trace == nullptr) fail("operators work only inside a function that is being traced");
  return *current_trace;
}

// --- Values ---

Value Trace::wrap(ir::Value value) {
  return Value(std::make_shared<Slot>(Slot{serial_, value, value.type()}));
}

std::vector<Value> Trace::wrap(const std::vector<ir::Value>& values) {
  std::vector<Value> wrapped;
  wrapped.reserve(values.size());
  for (const ir::Value& value : values) wrapped.push_back(wrap(value));
  return wrapped;
}

Value Trace::view_of(const Value& base, View view) {
  const Value result = wrap(view.forward(read(base)));
  result.slot_->version = version_of(*base.slot_);
  result.slot_->base = base.slot_;
  result.slot_->view = std::move(view);
  return result;
}

Trace* Trace::owner_of(const Slot& slot) {
  if (slot.trace == serial_) return this;
  return parent_ != nullptr ? parent_->owner_of(slot) : nullptr;
}

bool Trace::can_read(const Value& value) { return owner_of(*value.slot_) != nullptr; }

ir::Value Trace::read(Slot& slot) {
  const Trace* owner = owner_of(slot);
  if (owner == nullptr) {
    fail("a Value of type {} is used outside the traced function that it came from", slot.type);
  }
  const int version = version_of(slot);
  if (slot.version == version) return lift(*owner, slot.value);
  const ir::Value fresh = slot.view.forward(read(*slot.base));
  if (owner == this) {
    slot.value = fresh;
    slot.version = version;
  }
  return fresh;
}

std::vector<ir::Value> Trace::read(const std::vector<Value>& values) {
  std::vector<ir::Value> nodes;
  nodes.reserve(values.size());
  for (const Value& value : values) nodes.push_back(read(value));
  return nodes;
}

ir::Value Trace::lift(const Trace& owner, ir::Value value) {
  if (&owner == this) return value;
  value = parent_->lift(owner, value);
  const auto found = std::ranges::find(lifted_, value);
  if (found != lifted_.end()) return graph_.inputs().end()[found - lifted_.end()];
  lifted_.push_back(value);
  const Shape strides = value.op() == ir::Op::input ? value.node->get<Shape>("strides")
                                                    : contiguous_strides(value.shape());
  return read(add_input(value.type(), {{"strides", strides}}));
}

void Trace::expect_paths_visible(const Value& source, ir::Value result) {
  ir::Value value = read(source);
  if (version_of(*source.slot_) > 0 && value.id() > result.id()) {
    fail(
        "grad: the {} has been updated in place since the output was computed, so take all "
        "gradients first",
        value.type());
  }
  // A body sees outer values as unrelated inputs.
  for (const Trace* body = this; body != nullptr; body = body->parent_) {
    const auto& inputs = body->graph_.inputs();
    const auto from_end = inputs.end() - std::ranges::find(inputs, value);
    if (from_end == 0 || from_end > std::ssize(body->lifted_)) return;
    value = body->lifted_.end()[-from_end];
    const auto may_follow = [&](ir::Value other) {
      return other.id() > value.id() && other.op() != ir::Op::input && is_float(other.dtype());
    };
    if (std::ranges::any_of(body->lifted_, may_follow)) {
      fail(
          "grad: within a cond or a loop, all that follows from the outer {} must be computed "
          "there too",
          value.type());
    }
  }
}

void Trace::write(Slot& slot, ir::Value value) {
  if (!context_.applies_updates) return;
  if (slot.base) return write(*slot.base, slot.view.inverse(read(*slot.base), value));
  if (slot.trace != serial_) {
    fail("the body of a cond or a loop cannot update the outer {} in place", slot.type);
  }
  slot.value = value;
  ++slot.version;
}

// --- Inputs ---

Value Trace::add_input(ir::Type type, ir::Attributes attributes, Tensor example) {
  const ir::OriginRef origin = std::exchange(graph_.origin, nullptr);
  const ir::Value input = graph_.add(ir::Op::input, {}, std::move(attributes), std::move(type));
  graph_.origin = origin;
  if (context_.options.mode == Mode::real) examples_[input.id()] = std::move(example);
  return inputs_.emplace_back(wrap(input));
}

Value Trace::capture(const Tensor& tensor, const std::string& name) {
  if (parent_ != nullptr) return root().capture(tensor, name);
  const ir::Type type{tensor.dtype(), to_shape(tensor.shape())};
  if (context_.options.allow_captures != true) {
    fail(
        "the function uses a Tensor of type {} in a trace without data: pass it as an argument, "
        "or set allow_captures",
        type);
  }
  const auto found = std::ranges::find_if(
      captures_, [&](const Capture& it) { return it.tensor && is_same_view(*it.tensor, tensor); });
  if (found != captures_.end()) return inputs_.end()[found - captures_.end()];
  if (std::ranges::count(captures_, name, &Capture::name) > 0) {
    fail("two different tensors are both named '{}'", name);
  }
  captures_.push_back({name.empty() ? fmt::format("constant_{}", captures_.size()) : name, tensor});
  return add_input(type,
                   {{"strides", to_shape(tensor.strides())},
                    {"name", captures_.back().name},
                    {"weight", Sym(1)}},
                   tensor);
}

ir::Value Trace::random_key() {
  if (repeats_) fail("a loop cannot draw random numbers, as each turn would get the same");
  Trace& outermost = root();
  auto& captures = outermost.captures_;
  auto seed = std::ranges::find_if(captures, [](const Capture& it) { return !it.tensor; });
  if (seed == captures.end()) {
    seed = captures.insert(seed, {"random_seed", std::nullopt});
    const bool has_data = context_.options.mode == Mode::real;
    outermost.add_input({DType::i64},
                        {{"strides", Shape{}}, {"name", seed->name}, {"seed", Sym(1)}},
                        has_data ? tensors_of({*seed}).front() : Tensor());
  }
  return ops::random_key(read(outermost.inputs_.end()[seed - captures.end()]),
                         context_.random_streams++);
}

std::vector<std::pair<ir::Value, ir::Value>> Trace::updates() const {
  std::vector<std::pair<ir::Value, ir::Value>> all;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Slot& slot = *inputs_[i].slot_;
    if (slot.version > 0) all.emplace_back(graph_.inputs()[i], slot.value);
  }
  return all;
}

// --- Data ---

std::optional<Tensor> Trace::known(ir::Value value) const {
  const auto found = known_.find(value.id());
  return found != known_.end() ? std::optional(found->second) : std::nullopt;
}

Sym Trace::count_of(ir::Value mask, ir::Value total, std::int64_t typical) {
  const auto [count, is_new] = counts_.try_emplace(mask.id());
  if (is_new) count->second = ops::measure(total, symbols().name_to_measure(), typical);
  return count->second;
}

void Trace::note_if_known(const ir::Node& node) {
  const auto is_single = [](const ir::Type& type) { return element_count(type.shape) == 1; };
  const bool is_pure = node.op == ir::Op::call || !node.is_step();
  const bool is_literal = node.op == ir::Op::literal || node.op == ir::Op::constant;
  if (!is_pure || (node.operands.empty() && !is_literal) ||
      !std::ranges::all_of(node.results, is_single)) {
    return;
  }
  std::vector<Tensor> operands;
  for (const ir::Value& operand : node.operands) {
    if (!known_.contains(operand.id())) return;
    operands.push_back(known_.at(operand.id()));
  }
  try {
    Bindings none;
    Host host;
    int id = node.first_id;
    for (const Tensor& result : ir::interpret_any(node, operands, none, host))
      known_[id++] = result;
  } catch (const UserError&) {
    return;  // A symbol or a division by zero waits for run time.
  }
}

Tensor Trace::example_of(ir::Value value) {
  if (context_.options.mode != Mode::real || parent_ != nullptr) {
    fail("a Value of type {} has no data: only Mode::real has any, outside bodies", value.type());
  }
  FunctionHost host(context_.externs);
  const auto paused = TraceScope::paused();
  for (; interpreted_ < graph_.nodes().size(); ++interpreted_) {
    const ir::Node& node = *graph_.nodes()[interpreted_];
    if (node.op == ir::Op::input) {
      examples_[node.first_id] = examples_[node.first_id].clone();
      continue;
    }
    std::vector<Tensor> operands;
    operands.reserve(node.operands.size());
    for (const ir::Value& operand : node.operands) operands.push_back(examples_.at(operand.id()));
    int id = node.first_id;
    for (const Tensor& result : ir::interpret_any(node, operands, measured_, host)) {
      examples_[id++] = result;
    }
  }
  return examples_.at(value.id()).clone();
}

}  // namespace tilestitch::detail
