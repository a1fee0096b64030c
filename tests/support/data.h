#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/settings.h"
#include "compiler/ir/graph.h"
#include "runtime/target.h"

// What tests and fuzzers share. It needs no Catch2.
namespace tilestitch::test {

using ir::Graph;
using ir::Op;

constexpr double kTolerance = 2e-5;

/// A fresh folder, removed at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::vector<std::string> files() const;

 private:
  std::string path_;
};

std::string read_file(const std::string& path);
inline std::string text_of(const std::optional<Bytes>& bytes) {
  return bytes ? std::string(bytes->view) : "(none)";
}

/// No tuning, and a cache that belongs to this process.
Settings plain_settings();

/// Adds a row-major input.
ir::Value input(Graph& graph, const Shape& shape, DType dtype = DType::f32, bool weight = false);

/// An input whose last two axes may be swapped in memory.
ir::Value matrices(Graph& graph, Shape shape, bool transposed, DType dtype = DType::f32);

/// Floats are eighths from -2 to 2, so that short sums of products are exact in any order.
/// Integers are 0, 1 or 2.
std::vector<Tensor> random_inputs(const Graph& graph, const Bindings& symbols, unsigned seed = 1);

/// Row-major, whatever the dtype.
std::vector<Number> elements_of(const Tensor& tensor);

/// The tolerance is relative to the larger of 1 and the expected element. NaN equals NaN.
std::optional<std::string> find_difference(const std::vector<Tensor>& actual,
                                           const std::vector<Tensor>& expected, double tolerance);

/// The targets that this CPU can run, one for each vector width.
std::vector<Target> runnable_targets();

}  // namespace tilestitch::test
