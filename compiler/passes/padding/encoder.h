#pragma once

#include <map>
#include <set>
#include <string>
#include <variant>

#include "compiler/passes/padding/token_layout.h"

namespace tilestitch::ir::padding {

/// A masked self-attention, and all that is computed from it token by token.
///
/// The rest of the graph may see its tokens in three ways only: as the keys of more masked
/// attention, through a gate, or by picking some. For each of those it is known, before the encoder
/// runs, which positions matter.
struct Encoder {
  /// A product with weights, or a selection, as pooling by a mask begins with.
  struct Gate {
    const Node* node;
    Value control;
    bool opens_at_zero = false;
  };

  Sym sequences;
  Sym length;
  std::map<int, TokenLayout> layouts{};  ///< Of its values, by id.
  /// The nodes that must wait for it, its own included.
  std::set<const Node*> late{};
  std::vector<const Node*> attentions{};
  std::vector<Gate> gates{};
  /// The gates, and the nodes between them and their readers. These are right at every position.
  std::set<const Node*> gated{};
  /// Slices of one position, and gathers.
  std::vector<const Node*> pickers{};

  bool has(Value value) const { return layouts.contains(value.id()); }
};

/// Why every position must be computed.
struct Obstacle {
  std::string reason;
  const Node* node = nullptr;
};

/// The first encoder that is not packed yet, if there is one.
std::variant<std::monostate, Encoder, Obstacle> find_encoder(const Graph& graph);

}  // namespace tilestitch::ir::padding
