#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "frontends/onnx/element_types.h"
#include "tilestitch/tensor.h"

// The parts of an ONNX file that decide what it computes.
namespace tilestitch::onnx {

struct StoredTensor {
  std::string name;
  const ElementType* type = &element_type(0);
  Sizes shape;
  /// For a narrow type, the bits in integers of the same width, or packed in a row of bytes.
  Tensor data;
};

struct GraphDef;

/// One number or text is a list of one.
struct Attribute {
  Sizes integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  std::shared_ptr<const StoredTensor> tensor;
  std::shared_ptr<const GraphDef> graph;
  std::string reference;  ///< In a function, the caller's attribute that it stands for.
};
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeDef {
  std::string name;
  std::string domain;  ///< Empty for ONNX's own operators.
  std::string type;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name leaves one out.
  std::vector<std::string> outputs;
  Attributes attributes;

  /// "Gemm", or "com.microsoft.Gelu"
  std::string op() const;
};

/// "node 'fc1' (Gemm)"
std::string to_string(const NodeDef& node);

struct Dimension {
  std::optional<std::int64_t> size;
  std::string name;
};

/// An input or an output of a graph.
struct PortDef {
  std::string name;
  const ElementType* type = nullptr;  ///< Null unless it is declared as a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct GraphDef {
  std::vector<PortDef> inputs;  ///< Without those that have an initializer.
  std::vector<PortDef> outputs;
  std::vector<StoredTensor> initializers;
  std::vector<NodeDef> nodes;  ///< In an order that they can run in.
};

/// The version of each domain's operators.
using Opsets = std::map<std::string, std::int64_t, std::less<>>;

struct FunctionDef {
  GraphDef body;
  Attributes defaults;
  Opsets opsets;
};

struct Model {
  GraphDef graph;
  Opsets opsets;
  std::map<std::string, FunctionDef> functions;  ///< By NodeDef::op().
  std::vector<std::filesystem::path> external_files;
};

/// `path` tells where external data lies. Tensors point into the files where they can. Throws
/// UserError if the file is damaged.
Model read_model(const std::filesystem::path& path, const Bytes& file);

/// Some exporters write nodes in any order. Throws UserError for a cycle.
void sort_nodes(GraphDef& graph);

}  // namespace tilestitch::onnx
