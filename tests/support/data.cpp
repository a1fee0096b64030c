#include "tests/support/data.h"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "base/text.h"
#include "compiler/ops/views.h"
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

std::optional<std::string> find_difference(const std::vector<Tensor>& actual,
                                           const std::vector<Tensor>& expected, double tolerance) {
  if (actual.size() != expected.size())
    return fmt::format("there are {} outputs, not {}", actual.size(), expected.size());
  for (std::size_t output = 0; output < actual.size(); ++output) {
    if (describe(actual[output]) != describe(expected[output]))
      return fmt::format("output {} is {}, not {}", output, describe(actual[output]),
                         describe(expected[output]));
    const auto got = elements_of(actual[output]);
    const auto right = elements_of(expected[output]);
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (is_close(got[i], right[i], tolerance)) continue;
      return fmt::format("element {} of output {} is {}, not {}", i, output, as_double(got[i]),
                         as_double(right[i]));
    }
  }
  return std::nullopt;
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
