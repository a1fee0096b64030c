#include "frontends/onnx/call.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/check.h"

namespace tilestitch::onnx {
namespace {

template <class T>
const T& only_entry(const std::vector<T>& list, std::string_view name, std::string_view kind) {
  if (list.size() != 1) fail("the attribute '{}' must be {}", name, kind);
  return list.front();
}

}  // namespace

Call::Call(const NodeDef& node, Operands inputs, Scope& scope)
    : node_(node), inputs_(std::move(inputs)), was_asked_(inputs_.size()), scope_(scope) {}

Operands Call::to(const Operator& converter) {
  Operands results = converter.convert(*this);
  for (int i = 0; i < input_count(); ++i) {
    if (!was_asked_[i] && inputs_[i].is_there())
      fail("its input {}, '{}', is not supported", i, node_.inputs[i]);
  }
  return results;
}

const Operand& Call::operand(int input) {
  static const Operand left_out;
  if (input >= input_count()) return left_out;
  was_asked_[input] = true;
  return inputs_[input];
}

Value Call::operator[](int input) {
  if (!has(input)) fail("its input {} is missing", input);
  return operand(input).plain();
}

Value Call::codes(int input) {
  return operand(input).narrow != nullptr ? operand(input).tensor : (*this)[input];
}

const ElementType* Call::widen(int input) {
  return has(input) ? std::exchange(inputs_[input].narrow, nullptr) : nullptr;
}

std::optional<Value> Call::optional(int input) {
  return has(input) ? std::optional((*this)[input]) : std::nullopt;
}

std::vector<Value> Call::inputs(int first) {
  std::vector<Value> values;
  for (int i = first; i < input_count(); ++i) values.push_back((*this)[i]);
  return values;
}

const Attribute& Call::attribute(std::string_view name) const {
  const Attribute* found = scope_.attribute_of(node_, name);
  if (found == nullptr) fail("the attribute '{}' is missing", name);
  return *found;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  return only_entry(attribute(name).integers, name, "an integer");
}

bool Call::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double Call::real(std::string_view name, std::optional<double> otherwise) const {
  if (otherwise && !has(name)) return static_cast<float>(*otherwise);  // As a file would hold it.
  return only_entry(attribute(name).reals, name, "a float");
}

Axes Call::integers(std::string_view name, std::optional<Axes> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  const Attribute& it = attribute(name);
  if (!it.reals.empty() || !it.texts.empty()) fail("the attribute '{}' must have integers", name);
  return it.integers;
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> allowed) const {
  if (!has(name)) return *allowed.begin();
  const std::string& text = only_entry(attribute(name).texts, name, "a string");
  const auto* found = text.empty() ? allowed.begin() : std::ranges::find(allowed, text);
  if (found == allowed.end())
    fail("the attribute '{}' is '{}', but must be one of: {}", name, text, join(allowed));
  return *found;
}

std::int64_t Call::axis(std::string_view name, std::int64_t rank,
                        std::optional<std::int64_t> otherwise) const {
  return axis_among(integer(name, otherwise), rank);
}

DType Call::dtype(std::string_view name, std::optional<DType> otherwise) const {
  return otherwise && integer(name, 0) == 0 ? *otherwise : element_type(integer(name)).dtype();
}

const GraphDef& Call::body(std::string_view name) const {
  const Attribute& it = attribute(name);
  if (!it.graph) fail("the attribute '{}' must be a graph", name);
  return *it.graph;
}

std::optional<Value> Call::moved(std::string_view name, int input) {
  if (!has(name)) return optional(input);
  const Attribute& it = attribute(name);
  if (it.reals.empty())
    return builder().tensor_of(to_shape(it.integers), {std::ssize(it.integers)});
  return ops::constant(graph(), Tensor::from({std::ssize(it.reals)}, it.reals));
}

std::optional<Axes> Call::axes(int input, std::int64_t rank) {
  const auto list = moved("axes", input);
  return list ? std::optional(axes_among(builder().integers(*list), rank)) : std::nullopt;
}

Value Call::random_key() const {
  if (!has("seed")) return builder().random_key();
  const bool is_real = attribute("seed").integers.empty();
  return ops::size_value(graph(),
                         is_real ? std::bit_cast<std::int64_t>(real("seed")) : integer("seed"));
}

std::int64_t axis_among(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes axes_among(Axes axes, std::int64_t rank) {
  for (std::int64_t& axis : axes) axis = axis_among(axis, rank);
  if (std::set(axes.begin(), axes.end()).size() != axes.size())
    fail("the axes {} name one twice", bracketed(axes));
  return axes;
}

void expect_rank(Value x, std::int64_t least, std::int64_t most) {
  if (x.rank() < least) fail("{} must have at least {} axes", x.type(), least);
  if (x.rank() > most) fail("{} must have at most {} axes", x.type(), most);
}

}  // namespace tilestitch::onnx
