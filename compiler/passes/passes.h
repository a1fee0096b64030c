#pragma once

#include "compiler/ir/graph.h"
#include "runtime/target.h"

// Passes from graph to graph. None changes a result, except by the order of a sum, by Winograd's
// rounding or by a lower precision, and all keep the inputs in order. Only the first looks into
// bodies, which are compiled as graphs of their own.
namespace tilestitch::ir {

struct PassOptions {
  bool freezes = false;  ///< Whether what depends on weights alone is computed once.
  Precision precision = Precision::full;
  bool skips_padding = false;
};

/// Replaces each call with the primitives in its body. The other passes expect no calls.
Graph inline_calls(const Graph& graph);

/// Merges chains of views, and computes on values before they are broadcast.
Graph simplify(const Graph& graph);

/// Computes the nodes that depend on constants alone, unless the result would be large.
Graph fold_constants(const Graph& graph);

Graph merge_common_subexpressions(const Graph& graph);

Graph remove_dead_code(const Graph& graph);
/// By id, whether a value is among `wanted` or feeds one without passing through a step.
std::vector<bool> find_used(const Graph& graph, const std::vector<Value>& wanted);

/// Finds the whole operators that are spelled out: by a user, in a stored graph, by the C++ tracer
/// or by sharding. No other pass knows their spellings.
Graph recognize_whole_operators(const Graph& graph);

/// Turns a softmax between two products into attention, which never stores its scores. Single
/// queries that share their keys become the rows of one problem.
Graph find_attention(const Graph& graph);

/// Spells out `flex_attention` and `attention_backward`, with all their scores in memory.
Graph decompose_ruled_attention(const Graph& graph);
/// Does that if the target has no kernels for them. Otherwise it deals the keys of a backward pass
/// out to parts, if there are few problems. Attention runs once if its derivative repeats it.
Graph plan_ruled_attention(const Graph& graph, const Target& target);

/// Rewrites the convolutions so that channels lie innermost, where vectors are always full. What
/// follows a convolution takes its order. Weights are quantised, or get Winograd's algorithm, where
/// that pays. The graph must have no other whole operators.
Graph put_channels_last(const Graph& graph, const PassOptions& options, const Target& target);

/// Turns weights into integers if the precision allows and it pays, and has products and lookups
/// read those, or the ones that are stored. It leaves no Op::dequantize.
Graph quantize_weights(const Graph& graph, Precision precision, const Target& target);

/// Rounds the operands of f32 products and attention to bf16, or lets them be split, if the
/// precision allows and it pays.
Graph round_products(const Graph& graph, const PassOptions& options, const Target& target);

/// Has products and lookups read the bytes that a program comes with: on the target's engine if
/// both factors are bytes. Scales and zero points move to the sums.
Graph find_integer_products(const Graph& graph, const PassOptions& options, const Target& target);

/// Gives a long reduction, a deep product or a GPU's sort with few results partial ones first, so
/// that threads can share it.
Graph split_reductions(const Graph& graph, const Target& target);

/// Frozen weights with no shorter side get panels even for a single row. They come from memory, and
/// panels are the faster way to stream them.
constexpr std::int64_t kShortestStreamedSide = 128;

/// Turns a product with a single row or column into sums along contiguous memory, where it can.
/// Packing a matrix to use it once would cost more than the arithmetic. Large frozen weights are
/// packed only once, so their products stay.
Graph vector_products_to_sums(const Graph& graph, const PassOptions& options, const Target& target);

/// Has products read 16-bit floats as they are, and not a widened copy: always the right operand,
/// and the left one if the target has a fast engine for both. Attention does too, if its result is
/// rounded anyway or the precision allows. With few queries it always reads its keys and values so.
Graph narrow_products(const Graph& graph, Precision precision, const Target& target);
/// Whether that would have attention take its queries, keys and values in this dtype.
bool can_narrow_attention(const Node& attention, DType dtype, const Target& target);
/// Whether attention gets the target's kernel for few queries.
bool has_few_queries(const Node& attention, const Target& target);

/// Deals a long context out to several problems, if attention has too few of them for the threads.
Graph split_attention(const Graph& graph, const Target& target);

/// Has products read their weights from the target's panels, which freeze() then packs once. Even a
/// target that reads floats where they lie gets panels of codes, which keep weights small.
Graph pack_weights(const Graph& graph, const Target& target);

/// Joins the panels of products that have one left operand, as Q, K and V do, or a gate and what it
/// gates. They become one product, unless many rows would then need a further kernel.
Graph merge_products(const Graph& graph);

/// Makes every output, and every operand of a step, something that the host can hold: an input, a
/// step's result or a copy. What a loop carries is always a copy of its own.
Graph copy_for_host(const Graph& graph);

/// Has the program check that each node stays within its operands, where that depends on data. It
/// is for front ends that cannot vouch for such sizes.
Graph check_measured_sizes(const Graph& graph);
/// The same for a body, whose other conditions no caller checks either.
Graph check_all_sizes(const Graph& graph);

}  // namespace tilestitch::ir
