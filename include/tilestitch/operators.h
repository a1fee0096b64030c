#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tilestitch/value.h"

// The operators of a traced function. They broadcast and promote as PyTorch's do, and negative
// axes count from the end.
namespace tilestitch {

// Elementwise. Division is of real numbers, also for integers.
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value operator-(const Operand& x);
Value equal(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
Value pow(const Operand& base, const Operand& exponent);
Value where(const Operand& condition, const Operand& chosen, const Operand& otherwise);
Value cast(const Operand& x, DType dtype);
Value clone(const Operand& x);
Value abs(const Operand& x);
Value floor(const Operand& x);
Value sqrt(const Operand& x);
Value rsqrt(const Operand& x);
Value exp(const Operand& x);
Value log(const Operand& x);
Value tanh(const Operand& x);
Value erf(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);

// New tensors.
/// A number, as an i64 or an f32 of rank 0.
Value literal(const Operand& number);
/// A copy of the elements, as they are while tracing.
Value constant(const Tensor& elements, Location here = Location::current());
Value full(const Dims& shape, const Operand& number, DType dtype = DType::f32);
/// The i64 values from 0 to count - 1.
Value arange(const Dim& count, Location here = Location::current());

// Random numbers, drawn again at each call.
/// Restarts the process's sequence of draws.
void manual_seed(std::uint64_t seed);
/// From 0 up to 1.
Value rand(const Dims& shape, DType dtype = DType::f32, Location here = Location::current());
Value randn(const Dims& shape, DType dtype = DType::f32, Location here = Location::current());
Value dropout(const Operand& x, double probability);

// Views. An update in place of one shows in the tensor that it views, and the other way round.
/// One size may be -1.
Value reshape(const Operand& x, const Dims& shape);
Value permute(const Operand& x, const Sizes& axes);
Value transpose(const Operand& x, std::int64_t first_axis, std::int64_t second_axis);
Value broadcast_to(const Operand& x, const Dims& shape);
Value narrow(const Operand& x, std::int64_t axis, const Dim& start, const Dim& length);
std::vector<Value> split(const Operand& x, std::int64_t axis, const Dims& lengths);

// Updates in place. The target keeps its dtype and shape. If it is an argument or a captured
// tensor, each call writes to that.
Value assign(const Value& target, const Operand& source);
Value operator+=(const Value& target, const Operand& other);
Value operator-=(const Value& target, const Operand& other);
Value operator*=(const Value& target, const Operand& other);
Value operator/=(const Value& target, const Operand& other);

// Joining and indexing. A bad index throws IndexError when the function runs.
Value concat(const std::vector<Value>& parts, std::int64_t axis,
             Location here = Location::current());
/// The rows of `table` at `indices`.
Value embedding(const Operand& table, const Operand& indices);
Value gather(const Operand& x, std::int64_t axis, const Operand& indices);
/// x, with the slices of `source` at `indices` along the axis.
Value index_copy(const Operand& x, std::int64_t axis, const Operand& indices,
                 const Operand& source);
/// The indices of the elements that are not zero, as [count, rank]. The count depends on data.
Value nonzero(const Operand& x);
/// The elements, or rows, for which a mask over the first axes is true.
Value masked_select(const Operand& x, const Operand& mask);

// Reductions. With `keep`, the reduced axes stay, with size 1.
Value sum(const Operand& x, const Sizes& axes, bool keep = false);
Value mean(const Operand& x, const Sizes& axes, bool keep = false);
Value amax(const Operand& x, const Sizes& axes, bool keep = false);
Value amin(const Operand& x, const Sizes& axes, bool keep = false);
Value argmax(const Operand& x, std::int64_t axis, bool keep = false);
Value cumsum(const Operand& x, std::int64_t axis);
/// The elements and their old positions. Equal ones keep their order, and NaN is the greatest.
std::pair<Value, Value> sort(const Operand& x, std::int64_t axis = -1, bool descending = false);
std::pair<Value, Value> topk(const Operand& x, const Dim& count, std::int64_t axis = -1);

// Neural networks.
Value matmul(const Operand& a, const Operand& b);
Value relu(const Operand& x);
Value sigmoid(const Operand& x);
Value silu(const Operand& x);
Value gelu(const Operand& x);
Value softmax(const Operand& x, std::int64_t axis = -1);
Value log_softmax(const Operand& x, std::int64_t axis = -1);
/// Over the last axes, as many as the weight has.
Value layer_norm(const Operand& x, const Operand& weight, const Operand& bias,
                 double epsilon = 1e-5);
/// Over the last axis.
Value rms_norm(const Operand& x, const Operand& weight, double epsilon = 1e-6);

struct AttentionOptions {
  /// Added to the scores or, if it is bool, true where a query may see a key.
  std::optional<Value> mask{};
  bool causal = false;
  /// Default: 1 / sqrt(the width of a query).
  std::optional<double> scale{};
};

/// Scaled dot-product attention on [..., heads, tokens, width]. Groups of query heads may share
/// one key and value head.
Value attention(const Operand& query, const Operand& key, const Operand& value,
                const AttentionOptions& options = {});

/// How a window moves, the same along each axis.
struct WindowOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
};

/// x is [batch, channels, ...], and the weight [outputs, channels / groups, ...].
Value convolution(const Operand& x, const Operand& weight, const WindowOptions& options = {},
                  std::int64_t groups = 1);
/// These slide over the last axes, as many as `window` has.
Value max_pool(const Operand& x, const Sizes& window, const WindowOptions& options = {});
Value average_pool(const Operand& x, const Sizes& window, const WindowOptions& options = {});

}  // namespace tilestitch
