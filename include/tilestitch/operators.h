#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tilestitch/value.h"

// The operators of a traced function. They broadcast and promote as PyTorch's do, and negative
// axes count from the end.
namespace tilestitch {
/// @addtogroup operators
/// @{

/// @name Elementwise
/// @{

/// The sum.
Value operator+(const Operand& a, const Operand& b);
/// The difference.
Value operator-(const Operand& a, const Operand& b);
/// The product.
Value operator*(const Operand& a, const Operand& b);
/// The quotient. It is a float even if both operands are integers.
Value operator/(const Operand& a, const Operand& b);
/// Bitwise and, or for bools logical and.
Value operator&(const Operand& a, const Operand& b);
/// Bitwise or, or for bools logical or.
Value operator|(const Operand& a, const Operand& b);
/// Whether `a` is less than `b`.
Value operator<(const Operand& a, const Operand& b);
/// Whether `a` is at most `b`.
Value operator<=(const Operand& a, const Operand& b);
/// Whether `a` is greater than `b`.
Value operator>(const Operand& a, const Operand& b);
/// Whether `a` is at least `b`.
Value operator>=(const Operand& a, const Operand& b);
/// The negation.
Value operator-(const Operand& x);
/// Whether `a` equals `b`.
Value equal(const Operand& a, const Operand& b);
/// The greater of the two.
Value maximum(const Operand& a, const Operand& b);
/// The lesser of the two.
Value minimum(const Operand& a, const Operand& b);
/// `base` to the power of `exponent`.
Value pow(const Operand& base, const Operand& exponent);
/// `chosen` where the condition is true, and `otherwise` elsewhere.
Value where(const Operand& condition, const Operand& chosen, const Operand& otherwise);
/// Converts the elements to another dtype.
Value cast(const Operand& x, DType dtype);
/// A copy, which updates in place of `x` do not change.
Value clone(const Operand& x);
/// The absolute value.
Value abs(const Operand& x);
/// Rounds down to a whole number.
Value floor(const Operand& x);
/// The square root.
Value sqrt(const Operand& x);
/// The reciprocal of the square root.
Value rsqrt(const Operand& x);
/// The exponential function.
Value exp(const Operand& x);
/// The natural logarithm.
Value log(const Operand& x);
/// The hyperbolic tangent.
Value tanh(const Operand& x);
/// The error function.
Value erf(const Operand& x);
/// The sine.
Value sin(const Operand& x);
/// The cosine.
Value cos(const Operand& x);

/// @}

/// @name New tensors
/// @{

/// A number, as an i64 or an f32 of rank 0.
Value literal(const Operand& number);
/// A copy of the elements, as they are while tracing.
Value constant(const Tensor& elements, Location here = Location::current());
/// A tensor whose elements all equal `number`.
Value full(const Dims& shape, const Operand& number, DType dtype = DType::f32);
/// The i64 values from 0 to count - 1.
Value arange(const Dim& count, Location here = Location::current());

/// @}

/// @name Random numbers
/// They are drawn again at each call.
/// @{

/// Restarts the process's sequence of draws.
void manual_seed(std::uint64_t seed);
/// Uniform numbers from 0 up to 1.
Value rand(const Dims& shape, DType dtype = DType::f32, Location here = Location::current());
/// Normal numbers with mean 0 and variance 1.
Value randn(const Dims& shape, DType dtype = DType::f32, Location here = Location::current());
/// Zeroes each element with this probability, and scales the others by 1 / (1 - probability).
Value dropout(const Operand& x, double probability);

/// @}

/// @name Views
/// An update in place of a view shows in the tensor that it views, and the other way round.
/// @{

/// The same elements in another shape. One size may be -1.
Value reshape(const Operand& x, const Dims& shape);
/// Reorders the axes: axis `i` of the result is axis `axes[i]` of `x`.
Value permute(const Operand& x, const Sizes& axes);
/// Swaps two axes.
Value transpose(const Operand& x, std::int64_t first_axis, std::int64_t second_axis);
/// Repeats `x` along new leading axes and along axes of size 1.
Value broadcast_to(const Operand& x, const Dims& shape);
/// The `length` elements from `start` along an axis.
Value narrow(const Operand& x, std::int64_t axis, const Dim& start, const Dim& length);
/// Cuts an axis into consecutive parts, whose lengths must add up to its size.
std::vector<Value> split(const Operand& x, std::int64_t axis, const Dims& lengths);

/// @}

/// @name Updates in place
/// The target keeps its dtype and shape. If it is an argument or a captured tensor, each call
/// writes to that.
/// @{

/// Overwrites the target with `source`, which is broadcast and cast to fit.
Value assign(const Value& target, const Operand& source);
/// Adds to the target.
Value operator+=(const Value& target, const Operand& other);
/// Subtracts from the target.
Value operator-=(const Value& target, const Operand& other);
/// Multiplies the target.
Value operator*=(const Value& target, const Operand& other);
/// Divides the target.
Value operator/=(const Value& target, const Operand& other);

/// @}

/// @name Joining and indexing
/// A bad index throws IndexError when the function runs.
/// @{

/// Joins the parts along an axis.
Value concat(const std::vector<Value>& parts, std::int64_t axis,
             Location here = Location::current());
/// The rows of `table` at `indices`.
Value embedding(const Operand& table, const Operand& indices);
/// Picks elements along an axis, as `torch.gather` does.
Value gather(const Operand& x, std::int64_t axis, const Operand& indices);
/// A copy of `x` that has the slices of `source` at `indices` along the axis.
Value index_copy(const Operand& x, std::int64_t axis, const Operand& indices,
                 const Operand& source);
/// The indices of the elements that are not zero, as [count, rank]. The count depends on data.
Value nonzero(const Operand& x);
/// The elements, or rows, for which a mask over the first axes is true.
Value masked_select(const Operand& x, const Operand& mask);

/// @}

/// @name Reductions and sorting
/// With `keep`, the reduced axes stay, with size 1.
/// @{

/// The sum over the axes.
Value sum(const Operand& x, const Sizes& axes, bool keep = false);
/// The mean over the axes.
Value mean(const Operand& x, const Sizes& axes, bool keep = false);
/// The greatest element over the axes.
Value amax(const Operand& x, const Sizes& axes, bool keep = false);
/// The least element over the axes.
Value amin(const Operand& x, const Sizes& axes, bool keep = false);
/// The position of the greatest element along an axis.
Value argmax(const Operand& x, std::int64_t axis, bool keep = false);
/// The running sum along an axis.
Value cumsum(const Operand& x, std::int64_t axis);
/// The sorted elements and their old positions. Equal ones keep their order, and NaN is the
/// greatest.
std::pair<Value, Value> sort(const Operand& x, std::int64_t axis = -1, bool descending = false);
/// The `count` greatest elements along an axis, in descending order, and their positions.
std::pair<Value, Value> topk(const Operand& x, const Dim& count, std::int64_t axis = -1);

/// @}

/// @name Neural networks
/// @{

/// The matrix product, as `torch.matmul` computes it.
Value matmul(const Operand& a, const Operand& b);
/// `max(x, 0)`.
Value relu(const Operand& x);
/// `1 / (1 + exp(-x))`.
Value sigmoid(const Operand& x);
/// `x * sigmoid(x)`.
Value silu(const Operand& x);
/// The exact GELU, which uses `erf`.
Value gelu(const Operand& x);
/// `exp(x)`, divided by its sum along an axis.
Value softmax(const Operand& x, std::int64_t axis = -1);
/// The logarithm of softmax().
Value log_softmax(const Operand& x, std::int64_t axis = -1);
/// Layer normalisation over the last axes, as many as the weight has.
Value layer_norm(const Operand& x, const Operand& weight, const Operand& bias,
                 double epsilon = 1e-5);
/// Root-mean-square normalisation over the last axis.
Value rms_norm(const Operand& x, const Operand& weight, double epsilon = 1e-6);

/// The optional arguments of attention().
struct AttentionOptions {
  /// Added to the scores or, if it is bool, true where a query may see a key.
  std::optional<Value> mask{};
  /// Whether each query sees only the keys up to its own position.
  bool causal = false;
  /// The factor of the scores. Default: 1 / sqrt(the width of a query).
  std::optional<double> scale{};
};

/// Scaled dot-product attention on [..., heads, tokens, width]. Groups of query heads may share
/// one key and value head.
Value attention(const Operand& query, const Operand& key, const Operand& value,
                const AttentionOptions& options = {});

/// How a window moves, the same along each axis.
struct WindowOptions {
  /// The distance between neighbouring windows.
  std::int64_t stride = 1;
  /// The elements that are added at each end of an axis.
  std::int64_t padding = 0;
  /// The distance between neighbouring elements of a window.
  std::int64_t dilation = 1;
};

/// Convolves `x`, which is [batch, channels, ...], with a weight that is [outputs, channels /
/// groups, ...].
Value convolution(const Operand& x, const Operand& weight, const WindowOptions& options = {},
                  std::int64_t groups = 1);
/// The greatest element of each window. It slides over the last axes, as many as `window` has.
Value max_pool(const Operand& x, const Sizes& window, const WindowOptions& options = {});
/// The mean of each window, padding included. It slides as in max_pool().
Value average_pool(const Operand& x, const Sizes& window, const WindowOptions& options = {});

/// @}

/// @}
}  // namespace tilestitch
