#include "compiler/ir/op.h"

#include <algorithm>
#include <array>

namespace tilestitch::ir {
namespace {

constexpr std::uint8_t kBooleans = 1 << static_cast<int>(Category::boolean);
constexpr std::uint8_t kIntegers = 1 << static_cast<int>(Category::integer);
constexpr std::uint8_t kFloats = 1 << static_cast<int>(Category::floating);
constexpr std::uint8_t kBits = kBooleans | kIntegers;
constexpr std::uint8_t kNumbers = kIntegers | kFloats;
constexpr std::uint8_t kAny = kBooleans | kNumbers;

/// The cost of calling the C library for each lane.
constexpr int kLibraryCall = 300;

constexpr auto kOps = std::to_array<OpInfo>({
    {Op::input, "input", Family::source, 0, kAny, 0},
    {Op::constant, "constant", Family::source, 0, kAny, 0},
    {Op::literal, "literal", Family::source, 0, kAny, 0},
    {Op::iota, "iota", Family::source, 0, kAny, 0},
    {Op::reshape, "reshape", Family::view, 1, kAny, 0},
    {Op::permute, "permute", Family::view, 1, kAny, 0},
    {Op::broadcast, "broadcast", Family::view, 1, kAny, 0},
    {Op::slice, "slice", Family::view, 1, kAny, 0},
    {Op::strided, "strided", Family::view, 1, kAny, 0},
    {Op::cast, "cast", Family::elementwise, 1, kAny, 1},
    {Op::ordinal, "ordinal", Family::elementwise, 1, kFloats, 8},
    {Op::bits_of, "bits_of", Family::elementwise, 1, kNumbers, 1},
    {Op::neg, "neg", Family::elementwise, 1, kNumbers, 1},
    {Op::abs, "abs", Family::elementwise, 1, kNumbers, 1},
    {Op::bit_not, "bit_not", Family::elementwise, 1, kBits, 1},
    {Op::floor, "floor", Family::elementwise, 1, kFloats, 1},
    {Op::ceil, "ceil", Family::elementwise, 1, kFloats, 1},
    {Op::trunc, "trunc", Family::elementwise, 1, kFloats, 1},
    {Op::round, "round", Family::elementwise, 1, kFloats, 1},
    {Op::sqrt, "sqrt", Family::elementwise, 1, kFloats, 8},
    {Op::exp, "exp", Family::elementwise, 1, kFloats, 14},
    {Op::log, "log", Family::elementwise, 1, kFloats, 24},
    {Op::tanh, "tanh", Family::elementwise, 1, kFloats, 20},
    {Op::erf, "erf", Family::elementwise, 1, kFloats, 20},
    {Op::sin, "sin", Family::elementwise, 1, kFloats, 30},
    {Op::cos, "cos", Family::elementwise, 1, kFloats, 30},
    {Op::expm1, "expm1", Family::elementwise, 1, kFloats, 20},
    {Op::log1p, "log1p", Family::elementwise, 1, kFloats, 28},
    {Op::log2, "log2", Family::elementwise, 1, kFloats, 26},
    {Op::log10, "log10", Family::elementwise, 1, kFloats, 26},
    {Op::tan, "tan", Family::elementwise, 1, kFloats, 60},
    {Op::asin, "asin", Family::elementwise, 1, kFloats, 24},
    {Op::acos, "acos", Family::elementwise, 1, kFloats, 26},
    {Op::atan, "atan", Family::elementwise, 1, kFloats, 30},
    {Op::sinh, "sinh", Family::elementwise, 1, kFloats, 28},
    {Op::cosh, "cosh", Family::elementwise, 1, kFloats, 24},
    {Op::asinh, "asinh", Family::elementwise, 1, kFloats, 54},
    {Op::acosh, "acosh", Family::elementwise, 1, kFloats, 48},
    {Op::atanh, "atanh", Family::elementwise, 1, kFloats, 42},
    {Op::erfc, "erfc", Family::elementwise, 1, kFloats, kLibraryCall},
    {Op::lgamma, "lgamma", Family::elementwise, 1, kFloats, kLibraryCall},
    {Op::add, "add", Family::elementwise, 2, kNumbers, 1},
    {Op::sub, "sub", Family::elementwise, 2, kNumbers, 1},
    {Op::mul, "mul", Family::elementwise, 2, kNumbers, 1},
    {Op::div, "div", Family::elementwise, 2, kNumbers, 6},
    {Op::rem, "rem", Family::elementwise, 2, kNumbers, 36},
    {Op::pow, "pow", Family::elementwise, 2, kNumbers, 90},
    {Op::atan2, "atan2", Family::elementwise, 2, kFloats, 34},
    {Op::copysign, "copysign", Family::elementwise, 2, kFloats, 1},
    {Op::max, "max", Family::elementwise, 2, kNumbers, 3},
    {Op::min, "min", Family::elementwise, 2, kNumbers, 3},
    {Op::bit_and, "bit_and", Family::elementwise, 2, kBits, 1},
    {Op::bit_or, "bit_or", Family::elementwise, 2, kBits, 1},
    {Op::bit_xor, "bit_xor", Family::elementwise, 2, kBits, 1},
    {Op::shift_left, "shift_left", Family::elementwise, 2, kIntegers, 2},
    {Op::shift_right, "shift_right", Family::elementwise, 2, kIntegers, 2},
    {Op::threefry, "threefry", Family::elementwise, 2, kIntegers, 80},
    {Op::eq, "eq", Family::elementwise, 2, kAny, 1},
    {Op::ne, "ne", Family::elementwise, 2, kAny, 1},
    {Op::lt, "lt", Family::elementwise, 2, kNumbers, 1},
    {Op::le, "le", Family::elementwise, 2, kNumbers, 1},
    {Op::select, "select", Family::elementwise, 3, kAny, 1},
    {Op::copy, "copy", Family::other, 1, kAny, 0},
    {Op::concat, "concat", Family::other, OpInfo::kVariadic, kAny, 4},
    {Op::gather, "gather", Family::other, OpInfo::kVariadic, kAny, 4},
    {Op::scatter, "scatter", Family::other, OpInfo::kVariadic, kAny, 4},
    {Op::reduce, "reduce", Family::other, 1, kAny, 1},
    {Op::scan, "scan", Family::other, 1, kAny, 1},
    {Op::sort, "sort", Family::other, 1, kIntegers, 0},
    {Op::matmul, "matmul", Family::other, 2, kFloats, 0},
    {Op::packed_matmul, "packed_matmul", Family::other, 2, kNumbers, 0},
    {Op::routed_matmul, "routed_matmul", Family::other, 3, kNumbers, 0},
    {Op::attention, "attention", Family::other, OpInfo::kVariadic, kNumbers, 0},
    {Op::flex_attention, "flex_attention", Family::other, OpInfo::kVariadic, kAny, 0},
    {Op::attention_backward, "attention_backward", Family::other, OpInfo::kVariadic, kAny, 0},
    {Op::dequantize, "dequantize", Family::other, 2, kNumbers, 0},
    {Op::softmax, "softmax", Family::whole, 1, kFloats, 0},
    {Op::convolution, "convolution", Family::whole, 2, kFloats, 0},
    {Op::hadamard, "hadamard", Family::whole, 1, kFloats, 0},

    {Op::call, "call", Family::step, OpInfo::kVariadic, kAny, 0},
    {Op::cond, "cond", Family::step, OpInfo::kVariadic, kAny, 0},
    {Op::while_loop, "while_loop", Family::step, OpInfo::kVariadic, kAny, 0},
    {Op::measure, "measure", Family::step, 1, kIntegers, 0},
    {Op::check, "check", Family::step, 1, kBooleans, 0},
    {Op::update, "update", Family::step, 2, kAny, 0},
    {Op::collective, "collective", Family::step, 1, kAny, 0},
    {Op::wait, "wait", Family::step, 1, kAny, 0},
    {Op::external, "extern", Family::step, OpInfo::kVariadic, kAny, 0},
});

static_assert(kOps.size() == static_cast<std::size_t>(Op::external) + 1 &&
                  std::ranges::is_sorted(kOps, {}, &OpInfo::op),
              "the table has a row for each Op, in order");

}  // namespace

const OpInfo& info(Op op) { return kOps.at(static_cast<std::size_t>(op)); }

std::string to_string(Op op) { return std::string(info(op).name); }

std::optional<Op> find_op(std::string_view name) {
  const auto* found = std::ranges::find(kOps, name, &OpInfo::name);
  return found == kOps.end() ? std::nullopt : std::optional(found->op);
}

std::optional<Number> identity_of(Op op, DType dtype) {
  switch (op) {
    case Op::add:
    case Op::bit_or: return convert(std::int64_t{0}, dtype);
    case Op::mul: return convert(std::int64_t{1}, dtype);
    case Op::bit_and: return convert(std::int64_t{-1}, dtype);
    case Op::max: return lowest(dtype);
    case Op::min: return highest(dtype);
    default: return std::nullopt;
  }
}

}  // namespace tilestitch::ir
