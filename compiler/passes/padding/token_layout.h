#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"

// Where a tensor keeps its tokens, and which nodes treat each token by itself.
namespace tilestitch::ir::padding {

/// A part of an axis: the index along it is (... * extent + digit) * inner + ...
struct Digit {
  std::int64_t axis = 0;
  Sym inner = 1;
  Sym extent = 1;

  bool operator==(const Digit&) const = default;
};

/// The digit that counts positions, and then the one that counts sequences unless there is only
/// one.
using TokenLayout = std::vector<Digit>;

/// Of the operands and the result of attention over `sequences`, if those can be outermost.
std::optional<TokenLayout> attention_layout(const Shape& shape, const Sym& sequences);

/// The tokens become a first axis, and leave the rest of their old axes behind.
Shape packed_shape(Shape shape, const TokenLayout& layout, const Sym& tokens);

/// The operands that a node may read token by token. It reads the others whole.
std::span<const Value> token_operands(const Node& node);

/// If the node treats each token by itself, where those of its result lie, given where those of
/// its token_operands() do. Otherwise nothing.
std::optional<TokenLayout> layout_of_result(const Node& node, const TokenLayout& of_operands);
/// The same, the other way.
std::optional<TokenLayout> layout_of_operands(const Node& node, const TokenLayout& of_result);

/// The one matrix that a batch repeats, with any axes of size 1 before it.
std::optional<Value> repeated_matrix(Value matrices);

/// Whether the value is a broadcast along the axis of this digit.
bool repeats_along(Value value, const Digit& digit);

/// A view as [sequence, position, before, between, after]. The last three are the rest of each
/// token, as the two digits part it.
Value by_token(Value padded, const TokenLayout& layout);
Shape shape_by_token(const Shape& shape, const TokenLayout& layout);
/// The inverse of by_token().
Value from_tokens(Value tokens, const Shape& shape, const TokenLayout& layout);

/// A permutation, or a reshape if only axes of size 1 move.
Value reordered(Value x, const Axes& axes);

}  // namespace tilestitch::ir::padding
