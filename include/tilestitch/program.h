#pragma once

#include <concepts>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tilestitch/options.h"
#include "tilestitch/trace.h"

// Programs in files: a graph in `model.tsg`, and its weights beside it in `model.safetensors`.
namespace tilestitch {
/// @addtogroup programs
/// @{

namespace detail {
class LoadedProgram;
}

/// The tensors that a program updates, such as a KV cache, by name. Each caller has its own.
using State = std::map<std::string, Tensor>;

/// An argument or a result of a program.
struct Port {
  /// The name that Program::run_named() knows it by.
  std::string name;
  /// Its dtype and shape.
  TensorType type;
  bool is_written = false;  ///< True of the results, and of arguments that are updated in place.
};

/// One entry point of a loaded program. Copies, and its other entry points, share its weights and
/// its code. Any number of threads may call it, each with a State of its own.
class Program {
 public:
  /// The names of all entry points.
  std::vector<std::string> entries() const;
  /// Another entry point, which shares the weights and the code.
  Program entry(const std::string& name) const;

  /// The arguments, in order.
  std::vector<Port> inputs() const;
  /// The results, in order.
  std::vector<Port> outputs() const;

  /// Makes a state with the values that were saved. It serves every entry point.
  State new_state() const;

  /// Runs the program. It reads the inputs without copying them, and updates the state in place. It
  /// writes the results to `outputs` if there are any, and otherwise to new row-major tensors.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const State& state = {},
                          const std::vector<Tensor>& outputs = {}) const;
  /// Like run(), with the names that inputs() and outputs() give.
  std::map<std::string, Tensor> run_named(const std::map<std::string, Tensor>& inputs,
                                          const State& state = {}) const;

  /// Short for run(), for a program without state.
  template <std::same_as<Tensor>... Inputs>
  std::vector<Tensor> operator()(const Inputs&... inputs) const {
    return run({inputs...});
  }

  /// Loads the kernels and weights of every entry point now, instead of at their first calls.
  void preload() const;

 private:
  friend class detail::LoadedProgram;
  friend Program load(const std::filesystem::path& path, const Options& options);
  Program(std::shared_ptr<const detail::LoadedProgram> loaded, std::string entry);

  std::shared_ptr<const detail::LoadedProgram> loaded_;
  std::string entry_;
};

/// Loads a saved program or an ONNX file, and gives the entry point "main", or the only one.
/// `freeze` is on unless `options` turns it off.
Program load(const std::filesystem::path& path, const Options& options = {});

/// Saves a traced function. The saved program takes the tensors among the function's arguments and
/// then its integers, each as an i64 of rank 0, and returns its results likewise. Captured tensors
/// become its weights, or its state if any entry point updates them.
void save(const std::filesystem::path& path, const TracedGraph& graph);
/// Saves several traced functions as named entry points, which share their weights.
void save(const std::filesystem::path& path, const std::map<std::string, TracedGraph>& entries);

/// @}
}  // namespace tilestitch
