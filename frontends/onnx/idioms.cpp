#include "frontends/onnx/idioms.h"

#include "compiler/ir/rewriter.h"

namespace tilestitch::onnx {

ir::Graph rewrite_idioms(const ir::Graph& graph) { return ir::with_typical(graph, graph.symbols); }

}  // namespace tilestitch::onnx
