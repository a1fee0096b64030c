#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/ir/graph.h"
#include "formats/safetensors.h"
#include "frontends/onnx/assumptions.h"
#include "frontends/onnx/model.h"

// The front end for ONNX files. docs/onnx.md says what it accepts.
namespace tilestitch::onnx {

/// A model as a saved program would have it.
struct Imported {
  ir::Graph graph;
  formats::NamedTensors weights;
  /// By position, the arguments whose values the graph was made for.
  std::map<int, Tensor> pinned;
};

/// One graph for every call, as far as its guards allow. Throws NeedsCall if there is none.
Imported import_model(const Model& model);

/// A graph for this call, and for those like it.
Imported import_model(const Model& model, const std::vector<Tensor>& arguments);

/// A graph that computes nothing, but has the inputs and results that the file declares.
ir::Graph declared_interface(const Model& model);

}  // namespace tilestitch::onnx
