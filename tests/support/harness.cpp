#include "tests/support/harness.h"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "api/frozen_weights.h"
#include "autotune/space.h"
#include "base/text.h"
#include "codegen/kernel_store.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/passes.h"
#include "runtime/cuda/cublaslt.h"
#include "runtime/strided.h"

namespace tilestitch::test {
namespace {

bool is_close(Number actual, Number expected, double tolerance) {
  if (actual == expected) return true;
  if (std::holds_alternative<std::int64_t>(expected)) return false;
  const double a = as_double(actual);
  const double e = as_double(expected);
  if (!std::isfinite(e)) return std::isnan(a) && std::isnan(e);
  return std::fabs(a - e) <= tolerance * std::max(1.0, std::fabs(e));
}

}  // namespace

TemporaryFolder::TemporaryFolder()
    : path_((std::filesystem::temp_directory_path() / "tilestitch-test-XXXXXX").string()) {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> TemporaryFolder::files() const {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
    if (entry.is_regular_file()) paths.push_back(entry.path());
  }
  return paths;
}

std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

Settings plain_settings() {
  static const TemporaryFolder cache;
  Settings settings;
  settings.tune = Tune::off;
  settings.cache_dir = cache.path();
  return settings;
}

ir::Value input(Graph& graph, const Shape& shape, DType dtype, bool weight) {
  return ops::input(graph, {dtype, shape}, contiguous_strides(shape), weight);
}

ir::Value matrices(Graph& graph, Shape shape, bool transposed, DType dtype) {
  if (!transposed) return input(graph, shape, dtype);
  std::swap(shape.back(), shape.end()[-2]);
  return ops::transpose(input(graph, shape, dtype), -1, -2);
}

std::vector<Tensor> random_inputs(const Graph& graph, const Bindings& symbols, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Tensor> inputs;
  for (const ir::Value& value : graph.inputs()) {
    const Tensor tensor = allocate_strided(value.dtype(), evaluate(value.shape(), symbols),
                                           evaluate(value.node->get<Shape>("strides"), symbols));
    for_each_index(tensor.shape(), [&](const Sizes& index) {
      const double number = is_float(value.dtype()) ? static_cast<double>(random() % 33) / 8 - 2
                                                    : static_cast<double>(random() % 3);
      write_element(tensor.raw_data(), tensor.dtype(), offset_of(index, tensor.strides()), number);
    });
    inputs.push_back(tensor);
  }
  return inputs;
}

std::vector<Number> elements_of(const Tensor& tensor) {
  const Tensor packed = tensor.to({}).clone();
  std::vector<Number> elements(packed.numel());
  for (std::int64_t i = 0; i < packed.numel(); ++i) {
    elements[i] = read_element(packed.raw_data(), packed.dtype(), i);
  }
  return elements;
}

void check_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                 double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t output = 0; output < actual.size(); ++output) {
    REQUIRE(describe(actual[output]) == describe(expected[output]));
    const auto got = elements_of(actual[output]);
    const auto right = elements_of(expected[output]);
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (is_close(got[i], right[i], tolerance)) continue;
      FAIL(fmt::format("element {} of output {} is {}, not {}", i, output, as_double(got[i]),
                       as_double(right[i])));
    }
  }
}

std::vector<Tensor> run(const CompiledGraph& compiled, const std::vector<Tensor>& inputs,
                        Bindings symbols) {
  Host host;
  return compiled.run(inputs, FrozenWeights().prepared_for(compiled, inputs, 0), symbols, host, 0);
}

Report check_compiled(const Graph& graph, const Settings& settings, double tolerance) {
  const CompiledGraph compiled(graph, settings);
  const std::vector<Tensor> inputs = random_inputs(graph, graph.symbols);
  Host host;
  check_close(run(compiled, inputs, graph.symbols),
              ir::interpret(graph, inputs, graph.symbols, host), tolerance);
  return compiled.report();
}

fusion::Lowered lowered(const Graph& graph) {
  const Graph clean = ir::remove_dead_code(ir::merge_common_subexpressions(ir::simplify(graph)));
  return fusion::lower(ir::partition(ir::copy_for_host(ir::vector_products_to_sums(clean))));
}

void check_with_configs(const Graph& graph, const Target& target, const Chooser& choose,
                        const std::vector<Bindings>& sizes, double tolerance) {
  const fusion::Lowered program = lowered(graph);
  std::vector<codegen::Source> sources;
  for (const fusion::PlannedKernel& planned : program.kernels) {
    const bool has_library = target.is_gpu() && cuda::has_cublaslt();
    const codegen::Config config =
        choose(autotune::config_space({planned, target, 1, false, has_library}));
    sources.push_back(codegen::emit(planned.kernel, config, target));
  }
  INFO(target.cpu << "\n" << join(sources, "\n", &codegen::Source::text));
  const auto kernels = codegen::KernelStore(plain_settings(), target).load(sources);
  const Executable executable(program.plan,
                              [&](const auto& /*label*/, const auto& ids) {
                                std::vector<ReadyKernel> wanted;
                                wanted.reserve(ids.size());
                                for (const int id : ids) wanted.push_back(kernels[id]);
                                return wanted;
                              },
                              {target.device});
  for (Bindings symbols : sizes) {
    const std::vector<Tensor> inputs = random_inputs(graph, symbols);
    Host host;
    check_close(executable.run(inputs, symbols, host, 0),
                ir::interpret(graph, inputs, symbols, host), tolerance);
  }
}

std::vector<Target> runnable_targets() {
  std::vector<Target> targets{find_target("host")};
  if (targets[0].vector_bytes == 32) {  // Clang splits the vectors, so AVX-512's tiles run too.
    targets.insert(targets.begin(), targets[0]);
    targets[0].vector_bytes = 64;
    targets[0].vector_registers = 32;
  }
  for (const char* name : {"x86-64-v3", "x86-64"}) {
    const Target target = find_target(name);
    if (target.runs_here && target.vector_bytes < targets.back().vector_bytes) {
      targets.push_back(target);
    }
  }
  return targets;
}

}  // namespace tilestitch::test
