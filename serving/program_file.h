#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <vector>

#include "base/check.h"
#include "compiler/ir/text.h"
#include "formats/safetensors.h"
#include "serving/signature.h"
#include "tilestitch/options.h"

// The two files of a saved program. Errors are UserErrors that name the file.
namespace tilestitch {

/// Beside the graph. If that is a symbolic link with no weights beside it, beside its target.
std::filesystem::path weights_path_of(const std::filesystem::path& graph_path);

/// The graphs just as the file has them.
std::vector<ir::Entry> read_entries(const std::filesystem::path& path);
/// A graph as load() compiles it: it checks the sizes that it measures, and returns new tensors.
ir::Graph as_loaded(ir::Graph graph);
/// The graphs, each as loaded. The precision decides the dtype of a generator's caches.
std::vector<ir::Entry> read_program(const std::filesystem::path& path, Precision precision);
std::vector<ir::Entry> parse_program(const std::filesystem::path& path, const Bytes& text,
                                     Precision precision);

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

/// Refuses a graph that needs its host to run an operator.
void write_program(const std::filesystem::path& path, const std::vector<UnsavedEntry>& entries);

}  // namespace tilestitch
