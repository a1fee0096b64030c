#include "serving/quantize/jit.h"

#include "compiler/passes/passes.h"
#include "serving/program_file.h"

namespace tilestitch::quantization {

ir::Value add_argument(ir::Graph& graph, const ir::Type& type) {
  return ops::input(graph, type, contiguous_strides(type.shape));
}

Runner::Runner(const Draft& draft, const Settings& settings)
    : entry_({"main", as_loaded(ir::remove_dead_code(draft.graph))}, settings, draft.weights,
             frozen_) {}

std::vector<Tensor> Jit::run(const Draft& draft, const std::vector<Tensor>& arguments) {
  return runners_.try_emplace(to_string(draft.graph), draft, settings_).first->second(arguments);
}

}  // namespace tilestitch::quantization
