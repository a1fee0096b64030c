// Where a builder's values come from, and what is known of them.
#include "frontends/onnx/builder.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "compiler/ir/verify.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/random.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::onnx {
namespace {

/// Shapes, axes and bounds are no longer.
constexpr std::int64_t kLongestList = 2 * limits::kRank.most;

bool is_list(DType dtype, std::int64_t count) {
  return count <= 1 || (count <= kLongestList && (dtype == DType::i64 || dtype == DType::i32));
}

/// The bits of a narrow type's elements, as their values.
Value widened_codes(Value bits, const ElementType& type, const Shape& shape) {
  const DType dtype = type.held_as.value();
  const auto with = [](ir::Op op, Value x, std::int64_t number) {
    return ops::with_number(op, x, number);
  };
  const std::int64_t mask = (std::int64_t{1} << type.bits) - 1;
  if (type.bits > 8) return with(ir::Op::bit_and, ops::cast(bits, dtype), mask);
  const std::int64_t middle = type.is_signed ? (mask + 1) / 2 : 0;
  // Flipping the top bit of each signed code adds `middle` to it.
  if (type.is_signed) bits = with(ir::Op::bit_xor, bits, 0xFF / mask * middle);
  const Value all = ops::fields_of(bits, type.bits);
  const Value codes = ops::reshape(ops::slice(all, 0, 0, element_count(shape)), shape);
  return type.is_signed ? with(ir::Op::sub, ops::cast(codes, dtype), middle) : codes;
}

}  // namespace

Builder::Builder(Builder* outer) : assumptions_(outer->assumptions_), outer_(outer) {
  graph_.adopt_symbols(outer->graph_);
  graph_.origin = outer->graph_.origin;
}

Value Builder::argument(const ir::Type& type, const std::string& name) {
  ir::Attributes attributes{{"strides", contiguous_strides(type.shape)}};
  if (!name.empty()) attributes["name"] = name;
  const Value input = graph_.add(ir::Op::input, {}, attributes, type);
  ir::expect_within_limits(*input.node);
  return arguments_.emplace_back(input);
}

Value Builder::stored(const StoredTensor& tensor, const std::string& name) {
  if (outer_ != nullptr) return adopt(outer_->stored(tensor, name));
  if (stored_.contains(&tensor)) return stored_[&tensor];
  if (!tensor.type->held_as) tensor.type->dtype();
  const Tensor& data = tensor.data;
  const Shape shape = to_shape(data.shape());
  Value value;
  if (data.numel() == 0) {
    value = ops::expand(ops::literal(graph_, 0.0, data.dtype()), shape);
  } else if (is_list(data.dtype(), data.numel())) {
    value = ops::constant(graph_, data);
  } else {
    std::string unique = name;
    while (!weights_.emplace(unique, data).second) unique = fmt::format("{}_{}", name, ++serial_);
    const ir::OriginRef origin = std::exchange(graph_.origin, nullptr);
    value =
        graph_.add(ir::Op::input, {},
                   {{"name", unique}, {"weight", Sym(1)}, {"strides", contiguous_strides(shape)}},
                   {data.dtype(), shape});
    graph_.origin = origin;
    known_.add(value, data);
  }
  if (tensor.type->is_narrow()) value = widened_codes(value, *tensor.type, to_shape(tensor.shape));
  return stored_[&tensor] = value;
}

Value Builder::adopt(Value value) {
  if (&value.graph() == &graph_) return value;
  ensure(outer_ != nullptr, "a value belongs to no graph around this one");
  value = outer_->adopt(value);
  if (adopted_.contains(value.id())) return adopted_[value.id()];
  graph_.adopt_symbols(outer_->graph_);
  if (const auto copy = copy_of_known(value, *outer_)) return adopted_[value.id()] = *copy;
  captured_.push_back(value);
  if (value.op() == ir::Op::input && value.node->has("weight"))
    return adopted_[value.id()] =
               graph_.add(ir::Op::input, {}, value.node->attributes, value.type());
  return adopted_[value.id()] = ops::input_for(graph_, value);
}

Value Builder::tensor_of(const Shape& sizes, const Shape& shape) {
  if (sizes.empty()) return ops::expand(ops::size_value(graph_, 0), shape);
  if (std::ranges::all_of(sizes, &Sym::is_constant))
    return ops::constant(graph_, Tensor::from(evaluate(shape, {}), evaluate(sizes, {})));
  std::vector<Value> parts;
  for (const Sym& it : sizes) parts.push_back(ops::expand(ops::size_value(graph_, it), {1}));
  return sizes.size() == 1 ? ops::expand(base_of(parts[0]), shape)
                           : ops::reshape(ops::concat(parts, 0), shape);
}

Value Builder::seed() {
  if (seed_) return *seed_;
  if (outer_ == nullptr)
    return *(seed_ = graph_.add(ir::Op::input, {}, {{"seed", Sym(1)}, {"strides", Shape{}}},
                                {DType::i64}));
  const Value outer = adopt(outer_->seed());
  return *(seed_ = iteration_ ? ops::elementwise(ir::Op::threefry, {outer, -*iteration_}) : outer);
}

Value Builder::random_key() { return ops::random_key(seed(), ++root().serial_); }

std::optional<Value> Builder::copy_of_known(Value value, Builder& owner) {
  if (const auto number = ops::as_literal(value))
    return ops::expand(ops::literal(graph_, *number, value.dtype()), value.shape());
  if (!KnownValues::is_small(value, kLongestList)) return std::nullopt;
  const std::int64_t count = element_count(value.shape()).constant();
  if (count == 0 || (&owner == this && !is_list(value.dtype(), count))) return std::nullopt;
  if (const auto numbers = owner.known_numbers(value)) {
    const Tensor data = Tensor::empty(evaluate(value.shape(), {}), value.dtype());
    for (std::int64_t i = 0; i < count; ++i)
      write_element(data.raw_data(), data.dtype(), i, (*numbers)[i]);
    return ops::constant(graph_, data);
  }
  const auto sizes = owner.known_sizes(value);
  if (!sizes) return std::nullopt;
  return ops::cast(tensor_of(*sizes, value.shape()), value.dtype());
}

Value Builder::folded(Value value) {
  if (ops::as_literal(value) || value.op() == ir::Op::constant) return value;
  return copy_of_known(value, *this).value_or(value);
}

const Elements& Builder::elements(Value value) {
  for (const Sym& size : value.shape()) constant(size);
  if (!KnownValues::is_small(value))
    fail("{} is too large to be read while compiling", value.type());
  return known_.of(value);
}

std::optional<Shape> Builder::known_sizes(Value value) {
  if (!KnownValues::is_small(value)) return std::nullopt;
  Shape sizes;
  for (const Element& element : known_.of(value)) {
    const auto size = as_size(element);
    if (!size) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

std::optional<std::vector<Number>> Builder::known_numbers(Value value) {
  if (!KnownValues::is_small(value)) return std::nullopt;
  std::vector<Number> numbers;
  for (const Element& element : known_.of(value)) {
    if (!std::holds_alternative<Number>(element)) return std::nullopt;
    numbers.push_back(std::get<Number>(element));
  }
  return numbers;
}

Shape Builder::measured(Value value, const std::function<Sym(Value)>& measure_one) {
  if (!is_integer(value.dtype())) fail("sizes must be integers, not {}", value.type());
  Shape sizes;
  for (Element element : Elements(elements(value))) {
    if (const auto* place = std::get_if<Place>(&element))
      element = Element(known_.of(place->value)[place->position]);
    if (const auto* place = std::get_if<Place>(&element)) {
      const Value one = ops::slice(ops::reshape(place->value, {-1}), 0, place->position, 1);
      sizes.push_back(measure_one(ops::cast(one, DType::i64)));
      known_.add(*place, sizes.back());
    } else {
      sizes.push_back(as_size(element).value());
    }
  }
  return sizes;
}

Shape Builder::sizes(Value value, std::int64_t typical) {
  return measured(value, [&](Value one) {
    ops::check(ops::less(ops::like(one, -1.0), one), "a size that depends on data is negative");
    return measure(one, typical);
  });
}

Shape Builder::shape_in(Value list) {
  const Elements& all = elements(list);
  limits::kRank.expect(std::ssize(all));
  const auto unknown = std::ranges::count_if(all, [](const Element& it) { return !as_size(it); });
  constexpr std::int64_t kTypicalBits = 8;  // Of all the measured sizes together.
  return sizes(list, 1 << kTypicalBits / std::max<std::int64_t>(unknown, 1));
}

Shape Builder::offsets(Value value, std::int64_t typical) {
  return measured(value, [&](Value one) {
    // An open bound is the largest integer, which sums of sizes could not hold.
    const Value most = ops::like(one, limits::kElements.most);
    const Value zero = ops::like(one, 0.0);
    const Sym above = measure(ops::clamp(one, zero, most), typical);
    return above - measure(-ops::clamp(one, -most, zero), 0);
  });
}

Sym Builder::measure(Value count, std::int64_t typical) {
  std::string name;
  do {
    name = fmt::format("measured_{}", ++root().serial_);
  } while (assumptions_.typical().contains(name));
  return ops::measure(count, name, typical);
}

std::vector<Number> Builder::numbers(Value value) {
  std::vector<Number> numbers;
  for (const Element& element : elements(value)) {
    if (const auto* place = std::get_if<Place>(&element)) pin_sources_of(place->value);
    const auto* fraction = std::get_if<Fraction>(&element);
    if (fraction == nullptr) {
      numbers.push_back(std::get<Number>(element));
    } else if (const std::int64_t whole = constant(fraction->numerator); is_float(value.dtype())) {
      numbers.push_back(convert(
          static_cast<double>(whole) / static_cast<double>(fraction->denominator), value.dtype()));
    } else {
      numbers.emplace_back(whole);
    }
  }
  return numbers;
}

Axes Builder::integers(Value value) {
  if (is_float(value.dtype())) fail("it needs integers, not {}", value.type());
  Axes integers;
  for (const Number& it : numbers(value)) integers.push_back(std::get<std::int64_t>(it));
  return integers;
}

bool Builder::decide(Value condition) {
  const Value truth = ops::truth_of(condition);
  if (const auto size = known_sizes(truth)) return decide(Guard::at_most(1, size->front()));
  return integers(truth).front() != 0;
}

void Builder::pin_sources_of(Value value) {
  const std::vector<bool> is_used = find_used(graph_, {value});
  for (const Value& it : outer_ == nullptr ? std::vector<Value>{} : captured_) {
    if (is_used[adopted_[it.id()].id()] && !outer_->known_numbers(it)) outer_->pin_sources_of(it);
  }
  bool has_pinned = false;
  for (int i = 0; outer_ == nullptr && i < std::ssize(arguments_); ++i) {
    const Value argument = arguments_[i];
    if (!is_used[argument.id()]) continue;
    const auto& name = argument.node->get<std::string>("name");
    const Sym count = element_count(argument.shape());
    constexpr std::int64_t kMostScales = 8;  // More floats are data, which differs at each call.
    const std::int64_t most = is_float(argument.dtype()) ? kMostScales : kLongestList;
    if ((count.is_constant() || assumptions_.follows_call()) && typical(count) > most)
      fail("what decides its shape depends on the data in '{}'", name);
    if (!assumptions_.follows_call())
      fail<NeedsCall>("the value of the input '{}' decides the graph", name);
    has_pinned |= assumptions_.pin(i);
  }
  // Floats that were computed from sizes are numbers once those are.
  for (const auto& node : graph_.nodes()) {
    if (node->op == ir::Op::literal && is_used[node->first_id] && !ops::as_literal(node->value()))
      constant(node->get<Sym>("value"));
  }
  if (has_pinned) throw PinnedMore{};
  fail("{} must be known when compiling, but is computed from data", value.type());
}

}  // namespace tilestitch::onnx
