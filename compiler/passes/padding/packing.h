#pragma once

#include "compiler/ir/rewriter.h"
#include "compiler/passes/padding/encoder.h"

namespace tilestitch::ir::padding {

/// Which positions of an encoder are computed, and where they lie once they are side by side. It
/// adds the nodes that find that out at each call.
///
/// Those are the positions that some query sees, and those that a gate lets through or a picker
/// takes. If a finite mask hides every key from one of them, its softmax weighs them all, so its
/// whole sequence stays.
class Packing {
 public:
  /// `images` has the nodes that are not late.
  Packing(const Encoder& encoder, Rewriter& images);

  const Sym& tokens() const { return tokens_; }

  Value pack(Value padded, const TokenLayout& layout) const;
  /// With zeros at the positions that were left out.
  Value unpack(Value packed, const Shape& shape, const TokenLayout& layout) const;
  /// With zeros at all hidden positions.
  Value as_result(Value packed, const Shape& shape, const TokenLayout& layout) const;

  /// One of the encoder's attentions, from its packed queries, keys and values.
  Value attend(const Node& attention, std::vector<Value> operands) const;

 private:
  /// These give a bool for each sequence and position.
  Value passed_by(const Encoder::Gate& gate) const;
  Value taken_by(const Node& picker) const;

  Sym heads_of(const Node& attention) const;
  /// As [sequence, head or 1, query, key].
  Value mask_of(const Node& attention) const;
  void number_tokens();
  Value spread(Value packed, Value shown, const Shape& shape, const TokenLayout& layout) const;

  const Encoder& encoder_;
  Rewriter& images_;
  Graph& graph_;
  Shape grid_;  ///< The sequences and their length.
  Sym tokens_;
  /// By sequence and position.
  Value is_visible_;
  Value is_kept_;
  Value token_at_;
  /// By sequence.
  Value starts_;
  Value lengths_;
  /// By token.
  Value sequence_of_;
  Value position_of_;
};

}  // namespace tilestitch::ir::padding
