#pragma once

#include <filesystem>
#include <map>

#include "compiler/ir/text.h"
#include "formats/safetensors.h"
#include "tilestitch/program.h"

namespace tilestitch::quantization {

using ir::Node;
using ir::Op;
using ir::Value;

/// How a weight becomes the rows that Op::dequantize stores. Its elements are taken as
/// [outer, depth, inner], and the last two of those axes are swapped.
struct Arrangement {
  Sym depth;
  Sym inner;
  Shape rows;  ///< [columns, ..., depth]

  bool operator==(const Arrangement&) const = default;
};

/// One weight that is worth storing small. Any number of nodes may use it.
struct Layer {
  std::string name;
  Tensor weights;
  Arrangement arrangement;
  bool is_table = false;      ///< Whether its rows are looked up.
  std::int64_t matrices = 1;  ///< A mixture's experts are one layer.
};

/// A product, a convolution or a lookup that reads a layer's weights through views and casts.
struct Use {
  const Node* node = nullptr;
  int operand = 0;  ///< The weights. The other of the first two has the activations.
  int layer = 0;
  bool fits = true;        ///< Whether it wants the layer's arrangement, which the first use chose.
  bool is_routed = false;  ///< Whether a gather of whole matrices is among the views.
};

/// A saved program, with its convolutions whole.
struct Model {
  Model(const std::filesystem::path& path, const Options& options);

  /// In the order in which they run.
  std::vector<Use> uses_in(const ir::Graph& graph) const;

  std::vector<ir::Entry> entries;
  formats::NamedTensors weights;
  State state;
  std::vector<Layer> layers;
  std::map<std::string, int> layer_named;
  std::map<const Node*, Use> uses;
};

/// What the weights of a use multiply, as [rows, depth], if it has these operands.
Value rows_multiplied(const Use& use, const std::vector<Value>& operands);

}  // namespace tilestitch::quantization
