#include "frontends/onnx/operators/checks.h"

#include "base/check.h"
#include "base/limits.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/steps.h"

namespace tilestitch::onnx {

void require(Call& call, Value condition, const std::string& message) {
  const Value holds = ops::reduce(ir::Op::bit_and, condition, all_axes(condition.rank()), false);
  const auto known = call.builder().known_numbers(holds);
  if (!known) return ops::check(holds, message);
  if (as_double(known->front()) == 0) fail("{}", message);
}

void require(Call& call, const Guard& guard, const std::string& message) {
  const auto outcome = guard.proven();
  if (!outcome) return ops::check(ops::guard_value(call.graph(), guard), message);
  if (!*outcome) fail("{}", message);
}

Value float_input(Call& call, int input) {
  if (!is_float(call[input].dtype()))
    fail("its input {} must have floats, not {}", input, call[input].type());
  return ops::widen(call[input]);
}

Value integer_input(Call& call, int input) {
  if (!is_integer(call[input].dtype()))
    fail("its input {} must have integers, not {}", input, call[input].type());
  return ops::cast(call[input], DType::i64);
}

Value scalar_input(Call& call, int input, DType dtype) {
  return call.builder().folded(ops::cast(call.builder().reshape(call[input], {}), dtype));
}

Sym size_input(Call& call, int input, std::int64_t typical) {
  Builder& builder = call.builder();
  Sym size = builder.sizes(builder.reshape(integer_input(call, input), {}), typical).front();
  if (provably_at_most(size, -1)) fail("its input {} cannot be {}", input, size);
  return size;
}

std::int64_t positive_attribute(const Call& call, std::string_view name,
                                std::optional<std::int64_t> otherwise) {
  const std::int64_t value = call.integer(name, otherwise);
  if (value < 1 || value > limits::kListed.most)
    fail("the attribute '{}' is {}, but must be from 1 to {}", name, value, limits::kListed.most);
  return value;
}

}  // namespace tilestitch::onnx
