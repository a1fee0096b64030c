#include <algorithm>

#include "base/check.h"
#include "base/file_formats.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/verify.h"
#include "compiler/ops/whole.h"
#include "compiler/passes/partition.h"
#include "compiler/passes/passes.h"
#include "formats/stored_tensor.h"
#include "runtime/strided.h"
#include "serving/program_file.h"
#include "serving/signature.h"

namespace tilestitch {
namespace {

/// The weights and the state of a program. Inputs that are the same memory share one of them.
class SavedTensors {
 public:
  struct Saved {
    std::string name;
    Tensor tensor;
    bool is_state = false;
    bool is_zeros = false;
  };

  explicit SavedTensors(const std::vector<UnsavedEntry>& entries) {
    for (const auto& [name, graph, held] : entries) {
      for (const auto& [position, tensor] : held) add(graph->inputs().at(position), tensor);
    }
    std::vector<Tensor> tensors;
    tensors.reserve(all_.size());
    for (const auto& [key, it] : all_) tensors.push_back(it.tensor);
    const AddressRanges reaches(tensors);
    for (auto& [key, it] : all_) {
      if (!it.is_state) continue;
      if (reaches.count_meeting(AddressRange(it.tensor)) > 1) refuse_overlap(it);
      it.is_zeros =
          formats::bytes_of_elements(it.tensor).view.find_first_not_of('\0') == std::string::npos;
    }
  }

  const Saved& of(const Tensor& tensor) const { return all_.at(key_of(tensor)); }

  formats::NamedTensors to_write() const {
    formats::NamedTensors tensors;
    for (const auto& [key, it] : all_) {
      if (!it.is_zeros) tensors[it.name] = it.tensor;
    }
    return tensors;
  }

 private:
  using Key = std::tuple<void*, DType, Sizes, Sizes>;

  static Key key_of(const Tensor& it) {
    return {it.raw_data(), it.dtype(), it.shape(), it.strides()};
  }

  void add(ir::Value input, const Tensor& tensor) {
    const auto [entry, is_new] = all_.try_emplace(key_of(tensor), Saved{name_of(input), tensor});
    Saved& held = entry->second;
    for (int copy = 2; is_new && !names_.insert(held.name).second; ++copy) {
      held.name = fmt::format("{}_{}", name_of(input), copy);
    }
    held.is_state |= is_updated(input);
  }

  void refuse_overlap(const Saved& state) const {
    for (const auto& [key, other] : all_) {
      if (&other != &state && AddressRange(state.tensor).meets(AddressRange(other.tensor))) {
        fail("'{}' is updated in place, but overlaps '{}'", state.name, other.name);
      }
    }
  }

  std::map<Key, Saved> all_;
  std::set<std::string> names_;
};

ir::Graph as_saved(const UnsavedEntry& entry, const SavedTensors& saved_tensors) {
  if (const auto breaks = ir::breaks_of(*entry.graph); !breaks.empty()) {
    fail("a saved program runs without its host, but {} operator(s) need it:\n  {}", breaks.size(),
         join(breaks, "\n  "));
  }
  const ir::Graph graph = ir::remove_dead_code(ops::decompose(ir::inline_calls(*entry.graph)));
  ir::Rewriter rewriter(graph);
  std::map<std::string, ir::Value> named;
  int position = 0;
  for (const auto& node : graph.nodes()) {
    if (node->op != ir::Op::input) {
      rewriter.clone(*node);
      continue;
    }
    ir::Attributes attributes = node->attributes;
    attributes.erase("weight");
    attributes["strides"] = contiguous_strides(node->type().shape);
    rewriter.target().origin = nullptr;
    const auto add = [&] { return rewriter.target().add(node->op, {}, attributes, node->type()); };
    const auto tensor = entry.held.find(position++);
    if (tensor == entry.held.end()) {
      rewriter.replace(node->value(), add());
      continue;
    }
    const SavedTensors::Saved& held = saved_tensors.of(tensor->second);
    attributes["name"] = held.name;
    attributes[held.is_state ? "state" : "weight"] = Sym(1);
    if (held.is_zeros) attributes["zeros"] = Sym(1);
    if (!named.contains(held.name)) named[held.name] = add();
    rewriter.replace(node->value(), named[held.name]);
  }
  ir::Graph saved = rewriter.finish();
  ir::verify(saved);
  const Signature signature(saved);  // It throws if no argument would tell some size.
  return saved;
}

void expect_room_for_weights(const std::string& graph, const std::string& weights) {
  namespace fs = std::filesystem;
  if (is_stream(graph) && !graph.ends_with(".tsg"))
    fail("'{}' is a stream, but a program with weights needs a path for two files", graph);
  std::error_code unknown;  // Writing reports it.
  const std::string target = link_target(graph);
  if (const std::string others = weights_path_of(target); target != graph && !is_stream(graph) &&
                                                          fs::exists(others, unknown) &&
                                                          !is_same_file(others, weights)) {
    fail(
        "'{}' is a link to '{}', which would get the new graph but keep its old weights; "
        "remove the link or '{}'",
        graph, target, weights);
  }
  if (!fs::is_regular_file(weights, unknown) || fs::is_empty(weights)) return;
  const auto is_foreign = [](const Bytes& it) {
    return looks_like(it.view, FileFormat::foreign) || looks_like(it.view, FileFormat::onnx);
  };
  const bool is_ours = fs::is_regular_file(graph, unknown) ? !is_foreign(load_file(graph))
                                                           : fs::exists(graph, unknown);
  if (is_ours) return;
  fail(
      "the weights of '{}' would replace '{}', which belongs to something else; "
      "move that away, or choose another name",
      graph, weights);
}

}  // namespace

void expect_place_of_its_own(const std::filesystem::path& source,
                             const std::filesystem::path& destination) {
  std::vector<std::filesystem::path> originals = weight_files_of(source);
  originals.insert(originals.begin(), source);
  for (const std::filesystem::path& written : {destination, weights_path_of(destination)}) {
    for (const std::filesystem::path& read : originals) {
      if (is_same_file(written, read)) {
        fail("saving to '{}' would replace '{}', which is the original; choose another name",
             destination.string(), read.string());
      }
    }
  }
  if (destination.extension() == ".onnx")
    fail("'{}' would be a saved program, so its name should end in .tsg", destination.string());
  // Writing would say so too, but only after all the work.
  if (std::error_code unknown; !is_directory(absolute(destination, unknown).parent_path(), unknown))
    fail("cannot write '{}': there is no such folder", destination.string());
}

void convert_program(const std::filesystem::path& source,
                     const std::filesystem::path& destination) {
  const ProgramFile file(source);
  if (!file.model) fail("'{}' is a saved program already", source.string());
  expect_place_of_its_own(source, destination);
  const formats::NamedTensors weights = file.weights();
  const auto& [name, graph] = file.entries.front();
  UnsavedEntry entry{name, &graph, {}};
  for (const ir::Value& input : graph.inputs()) {
    if (role_of(input) == Role::weight)
      entry.held[graph.position_of(input)] = weights.at(name_of(input));
  }
  write_program(destination, {entry});
}

void write_program(const std::filesystem::path& path, const std::vector<UnsavedEntry>& entries) {
  if (entries.empty()) fail("a program needs an entry point");
  const std::filesystem::path weights_path = weights_path_of(path);
  if (path == weights_path || is_same_file(path, weights_path))
    fail("'{}' is the name that the weights get; the graph's should end in .tsg", path.string());
  const SavedTensors saved_tensors(entries);
  std::vector<ir::Entry> saved;
  saved.reserve(entries.size());
  for (const UnsavedEntry& entry : entries)
    saved.push_back({entry.name, as_saved(entry, saved_tensors)});

  const std::string text = ir::print_entries(saved);
  ir::parse_entries(text);  // A file beyond the reader's limits could never be opened.

  const formats::NamedTensors tensors = saved_tensors.to_write();
  if (tensors.empty()) return save_file(path, text);
  expect_room_for_weights(path, weights_path);
  // Both are written in full before either replaces an old one. Hard links keep the old pair.
  AtomicFile graph_file(path, AtomicFile::Kind::mapped);
  graph_file.write(text);
  graph_file.flush();
  AtomicFile weights_file(weights_path, AtomicFile::Kind::mapped);
  formats::write_safetensors(weights_file, tensors);
  weights_file.publish();
  graph_file.publish();
}

}  // namespace tilestitch
