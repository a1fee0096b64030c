#include "tests/support/harness.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "base/text.h"
#include "codegen/generator.h"
#include "codegen/kernel_store.h"
#include "compiler/fusion/share_kernels.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/text.h"
#include "compiler/ops/whole.h"
#include "compiler/passes/passes.h"
#include "driver/frozen_weights.h"
#include "formats/safetensors.h"
#include "runtime/backend.h"
#include "runtime/strided.h"
#include "tests/support/loader.h"

namespace tilestitch::test {
namespace {

/// For scripts/gpu-check. It comes before the run, which may crash or hang, and so the last stays.
void leave_evidence(const Graph& graph, const std::string& source,
                    const std::vector<Tensor>& inputs) {
  const char* variable = std::getenv("GPU_CHECK_EVIDENCE");
  if (variable == nullptr) return;
  const std::filesystem::path folder = variable;
  std::ofstream(folder / "last.tsg") << to_string(graph);
  std::ofstream(folder / "last.cu") << source;
  formats::NamedTensors named;
  for (const Tensor& it : inputs) named.emplace(fmt::format("input{}", named.size()), it);
  AtomicFile file(folder / "last.safetensors");
  formats::write_safetensors(file, named);
  file.publish();
}

}  // namespace

void check_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                 double tolerance) {
  if (const auto found = find_difference(actual, expected, tolerance)) FAIL(*found);
  SUCCEED();
}

std::vector<Tensor> run(const CompiledGraph& compiled, const std::vector<Tensor>& inputs,
                        Bindings symbols) {
  Host host;
  return compiled.run(inputs, FrozenWeights().prepared_for(compiled, inputs, 0), symbols, host, 0);
}

Report check_compiled(const Graph& graph, const Settings& settings, double tolerance) {
  const CompiledGraph compiled(graph, settings);
  const std::vector<Tensor> inputs = random_inputs(graph, graph.symbols);
  leave_evidence(graph, "", inputs);
  Host host;
  check_close(run(compiled, inputs, graph.symbols),
              ir::interpret(graph, inputs, graph.symbols, host), tolerance);
  return compiled.report();
}

fusion::Lowered lowered(const Graph& graph, const Target& target) {
  std::vector<bool> kept(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::hadamard) kept[node->first_id] = true;
  }
  const Graph clean = ir::remove_dead_code(
      ir::merge_common_subexpressions(ir::simplify(ops::decompose(graph, kept))));
  return fusion::share_kernels(fusion::lower(
      ir::partition(ir::copy_for_host(ir::vector_products_to_sums(clean, {}, target))), target));
}

Chooser at_random(unsigned seed) {
  return [random = std::mt19937(seed)](const auto& space) mutable {
    return space[random() % space.size()];
  };
}

void check_with_configs(const Graph& graph, const Target& target, const Chooser& choose,
                        const std::vector<Bindings>& sizes, double tolerance) {
  const fusion::Lowered program = lowered(graph, target);
  std::vector<codegen::Source> sources;
  for (const fusion::PlannedKernel& planned : program.kernels) {
    const bool has_library = backend_of(target).has_library();
    const codegen::Config config =
        choose(codegen::config_space({planned, target, 1, false, has_library}));
    sources.push_back(config.emit(planned.kernel, target));
  }
  const std::string text = join(sources, "\n", &codegen::Source::text);
  INFO(target.cpu << "\n" << text);
  const auto kernels = codegen::KernelStore(plain_settings(), target).load(sources);
  const Executable executable(program.plan, loader_of(kernels), {target.device});
  for (Bindings symbols : sizes) {
    const std::vector<Tensor> inputs = random_inputs(graph, symbols);
    leave_evidence(graph, text, inputs);
    Host host;
    check_close(executable.run(inputs, symbols, host, usable_threads(0)),
                ir::interpret(graph, inputs, symbols, host), tolerance);
  }
}

}  // namespace tilestitch::test
