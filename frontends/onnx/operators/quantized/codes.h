#pragma once

#include "frontends/onnx/call.h"

// Codes are integers that stand for `(codes - zero) * scale`. They are spelled here as the passes
// know them: see docs/quantized-models.md.
namespace tilestitch::onnx {

/// That of an input, narrow or not. Throws UserError unless it is an integer of at most `bits`.
const ElementType& type_of_codes(Call& call, int input, int bits);
/// An input of u8 or i8.
Value bytes_in(Call& call, int input);
/// An input of floats, in f32.
Value scale_in(Call& call, int input);
/// An input that must have this type. It is 0 if it is left out.
Value zero_in(Call& call, int input, const ElementType& type);

// These give a scale or a zero point a shape that broadcasts to x, or throw UserError. They take
// one number for the whole tensor too.

Value for_whole_tensor(Value parameter);
Value along_axis_of(Builder& builder, Value x, std::int64_t axis, Value parameter);

/// `codes - zero` in a float dtype.
Value centered(Builder& builder, Value codes, Value zero, DType dtype = DType::f32);
/// The codes that are nearest to `steps + zero`. Ties go to an even number of steps.
Value nearest_codes(Builder& builder, Value steps, Value zero, const ElementType& type);

/// In f32, from the input `first` and the two after it: bytes, one scale and one zero point.
Value dequantized_input(Call& call, int first);
/// By the one scale and the one zero point in the inputs from `first` on.
Value quantized_result(Call& call, Value x, int first, DType dtype);

/// ONNX Runtime's operators on images have an attribute that puts the channels last.
Value with_channels_first(const Call& call, Value image);
Value with_channels_as_given(const Call& call, Value image);

/// Bytes with a scale and a zero point that span all of x, and 0.
struct DynamicCodes {
  Value codes;
  Value scale;
  Value zero;
};
DynamicCodes quantized_by_range(Builder& builder, Value x);

/// A tensor whose axis is cut into blocks, each of which has one scale and one zero point.
class Blocks {
 public:
  Blocks(Builder& builder, Shape shape, std::int64_t axis, std::int64_t length);

  /// The tensor in a shape that the parameters broadcast to, and the way back.
  Value cut(Value x) const;
  Value joined(Value x) const;
  Value spread(Value parameter) const;

  Value dequantized(Value codes, Value scale, Value zero) const;

 private:
  Builder& builder_;
  Shape shape_;
  std::int64_t axis_;
  std::int64_t length_;
  Sym count_;
  bool are_whole_;  ///< Otherwise the last may be shorter.
};

}  // namespace tilestitch::onnx
