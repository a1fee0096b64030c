// Pack and Unpack. Codes are the digits of a group's number, and the bits of those fill words.
#include <bit>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/quantized/codes.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// Numbers as so many digits, the lowest first. Both lie along the last axis, in i64.
struct Digits {
  std::int64_t radix;
  std::int64_t count;

  Value of(Value numbers) const {
    const Value column = ops::reshape(numbers, concatenated(numbers.shape(), {1}));
    const Value shifted = ops::elementwise(Op::div, {column, powers(numbers.graph())});
    Shape shape = numbers.shape();
    shape.back() = shape.back() * count;
    return ops::reshape(ops::with_number(Op::rem, shifted, radix), shape);
  }

  /// The last number's missing digits are 0.
  Value into_numbers(Value digits) const {
    Shape shape = digits.shape();
    shape.back() = ceil_div(shape.back(), count);
    Shape after(digits.rank(), 0);
    after.back() = shape.back() * count - digits.size(-1);
    const Value whole = ops::pad(digits, Shape(digits.rank(), 0), after, 0.0);
    return ops::reduce(Op::add,
                       ops::reshape(whole, concatenated(shape, {count})) * powers(digits.graph()),
                       {-1}, false);
  }

  Value powers(ir::Graph& graph) const {
    Axes all{1};
    while (std::ssize(all) < count) all.push_back(all.back() * radix);
    return ops::constant(graph, Tensor::from({count}, all));
  }
};

struct Grouping {
  Digits codes;
  Digits bits;
};

Grouping grouping_of(const Call& call) {
  if (call.has("bits")) {
    const std::int64_t bits = call.integer("bits");
    if (call.has("radix") || call.has("group_size")) fail("it takes bits or a radix, not both");
    if (bits < 1 || bits > 8) fail("a code cannot have {} bits", bits);
    return {{std::int64_t{1} << bits, 1}, {2, bits}};
  }
  const Digits codes{call.integer("radix"), call.integer("group_size")};
  bool fits = codes.radix >= 2 && codes.radix <= 256 && codes.count >= 1;
  std::int64_t numbers = 1;
  for (std::int64_t i = 0; fits && i < codes.count; ++i)
    fits = !__builtin_mul_overflow(numbers, codes.radix, &numbers);
  if (!fits) fail("a group cannot have {} codes of radix {}", codes.count, codes.radix);
  return {codes, {2, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(numbers - 1)))}};
}

Digits bits_of_word(const ElementType& type) {
  if (type.name != "uint8" && type.name != "uint32")
    fail("its words must be uint8 or uint32, not {}", type.name);
  return {2, type.bits};
}

Value with_axis_last(const Call& call, Value x) {
  return ops::transpose(x, call.axis("axis", x.rank(), -1), -1);
}

Operands pack_codes(Call& call) {
  constexpr std::int64_t kUint8 = 2;
  const auto [codes, bits] = grouping_of(call);
  const ElementType& type = element_type(call.integer("output_type", kUint8));
  const Value groups =
      codes.into_numbers(ops::cast(with_axis_last(call, bytes_in(call, 0)), DType::i64));
  const Value words = bits_of_word(type).into_numbers(bits.of(groups));
  return {{with_axis_last(call, ops::cast(words, type.held_as.value())),
           type.is_narrow() ? &type : nullptr}};
}

Operands unpack_codes(Call& call) {
  Builder& builder = call.builder();
  const auto [codes, bits] = grouping_of(call);
  const Digits word = bits_of_word(type_of_codes(call, 0, 32));
  const Value words = ops::cast(with_axis_last(call, call.codes(0)), DType::i64);
  expect_rank(call[1], 0, 0);
  const Sym count = builder.sizes(call[1], builder.typical(words.size(-1))).front();
  const Sym used = ceil_div(count, codes.count) * bits.count;
  const Value stream = word.of(builder.with_size(words, -1, ceil_div(used, word.count)));
  const Value all = codes.of(bits.into_numbers(ops::slice(stream, -1, 0, used)));
  return {with_axis_last(call, ops::cast(ops::slice(all, -1, 0, count), DType::u8))};
}

}  // namespace

Operators packing_operators() {
  return {
      {"Pack", pack_codes, "axis bits group_size output_type radix"},
      {"Unpack", unpack_codes, "axis bits group_size radix"},
  };
}

}  // namespace tilestitch::onnx
