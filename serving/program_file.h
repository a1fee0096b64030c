#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <vector>

#include "base/check.h"
#include "compiler/ir/text.h"
#include "formats/safetensors.h"
#include "frontends/onnx/model.h"
#include "serving/signature.h"
#include "tilestitch/options.h"

// The files of a program. Errors are UserErrors that name the file.
namespace tilestitch {

/// Beside the graph. If that is a symbolic link with no weights beside it, beside its target.
std::filesystem::path weights_path_of(const std::filesystem::path& graph_path);

/// The files beside a program's own that hold its weights, as far as they exist.
std::vector<std::filesystem::path> weight_files_of(const std::filesystem::path& path);

/// A graph as load() compiles it: it checks the sizes that it measures, and returns new tensors.
ir::Graph as_loaded(ir::Graph graph);
/// The graphs of a text, each as loaded. The precision decides the dtype of a generator's caches.
std::vector<ir::Entry> parse_program(const std::filesystem::path& path, const Bytes& text,
                                     Precision precision);

/// A saved program, or an ONNX model as if it were one.
class ProgramFile {
 public:
  /// What to do with an ONNX model that has no one graph for all calls.
  enum class WithoutGraph : std::uint8_t { refuse, declare_interface };

  /// With a precision the graphs are as loaded, and otherwise just as the file has them.
  explicit ProgramFile(std::filesystem::path path, std::optional<Precision> precision = {},
                       WithoutGraph without_graph = WithoutGraph::refuse);

  /// False of a graph that came without its weights.
  bool has_weights() const;
  /// It needs the entries to be here still.
  formats::NamedTensors weights() const;
  /// The file that has most of the weights.
  std::filesystem::path weights_path() const;

  std::filesystem::path path;
  Bytes content;
  std::vector<ir::Entry> entries;
  std::shared_ptr<const onnx::Model> model;  ///< Null for a saved program.
  bool has_only_interface = false;

 private:
  void import_model(WithoutGraph without_graph);

  formats::NamedTensors imported_weights_;
};

/// An empty name means "main", or the only one.
template <class Entries, class NameOf>
const auto& choose_entry(const Entries& entries, const std::string& name, NameOf name_of) {
  if (name.empty() && entries.size() == 1) return entries.front();
  const auto found = std::ranges::find(entries, name.empty() ? ir::kMainEntry : name, name_of);
  if (found != entries.end()) return *found;
  fail("{}; the entry points are: {}",
       name.empty() ? "choose an entry point" : fmt::format("there is no entry point '{}'", name),
       join(entries, ", ", name_of));
}

/// The weights that the entries name, and the state that does not start as zeros. Each is checked
/// against its graphs.
formats::NamedTensors read_weights(const std::filesystem::path& graph_path,
                                   const std::vector<ir::Entry>& entries);

/// By name, the inputs that have this role in any of the entries.
std::map<std::string, ir::Value> inputs_with(Role role, const std::vector<ir::Entry>& entries);

/// An entry on its way to a file.
struct UnsavedEntry {
  std::string name;
  const ir::Graph* graph = nullptr;
  /// By position, the tensor of each input that the program holds itself. Entries share the ones
  /// that are the same memory, and what any entry updates becomes state.
  std::map<int, Tensor> held;
};

/// Saves an ONNX model as a program.
void convert_program(const std::filesystem::path& source, const std::filesystem::path& destination);
/// Refuses a destination that would replace a file of the source, or that has no folder.
void expect_place_of_its_own(const std::filesystem::path& source,
                             const std::filesystem::path& destination);

/// Refuses a graph that needs its host to run an operator.
void write_program(const std::filesystem::path& path, const std::vector<UnsavedEntry>& entries);

}  // namespace tilestitch
