#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <functional>
#include <string>
#include <vector>

#include "api/compiled_graph.h"
#include "base/files.h"
#include "codegen/config.h"
#include "compiler/fusion/lower.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "runtime/target.h"
#include "tilestitch/error.h"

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
void check_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                 double tolerance);

std::vector<Tensor> run(const CompiledGraph& compiled, const std::vector<Tensor>& inputs,
                        Bindings symbols = {});

/// Compiles the graph, runs it on random inputs, and checks it against the interpreter.
Report check_compiled(const Graph& graph, const Settings& settings = plain_settings(),
                      double tolerance = kTolerance);

/// The kernels of the graph, as fusion leaves them.
fusion::Lowered lowered(const Graph& graph);

/// Like check_compiled(), but with the config that `choose` picks from each kernel's whole space.
using Chooser = std::function<codegen::Config(const std::vector<codegen::Config>&)>;
void check_with_configs(const Graph& graph, const Target& target, const Chooser& choose,
                        const std::vector<Bindings>& sizes = {{}}, double tolerance = kTolerance);

/// The targets that this CPU can run, one for each vector width.
std::vector<Target> runnable_targets();

/// Checks that `action` throws an Exception whose message has each of the fragments.
template <class Exception = UserError>
void check_throws(const std::function<void()>& action, const std::vector<std::string>& fragments) {
  try {
    action();
    FAIL_CHECK("nothing was thrown");
  } catch (const Exception& error) {
    const std::string message = error.what();
    for (const std::string& fragment : fragments) {
      INFO("'" << message << "' should mention '" << fragment << "'");
      CHECK(message.find(fragment) != std::string::npos);
    }
  }
}

}  // namespace tilestitch::test
