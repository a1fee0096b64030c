#include "base/check.h"
#include "base/file_formats.h"
#include "compiler/ops/results.h"
#include "compiler/ops/sources.h"
#include "compiler/passes/passes.h"
#include "frontends/onnx/import.h"
#include "runtime/strided.h"
#include "serving/generation/caches.h"
#include "serving/ports.h"
#include "serving/program_file.h"
#include "serving/signature.h"

namespace tilestitch {
namespace {

std::vector<ir::Entry> entries_in(const std::filesystem::path& path, const Bytes& text) {
  return parse_file(path, text, FileFormat::graph,
                    [](const Bytes& it) { return ir::parse_entries(it.view); });
}

onnx::Model model_in(const std::filesystem::path& path, const Bytes& content) {
  return parse_file(path, content, FileFormat::onnx,
                    [&](const Bytes& it) { return onnx::read_model(path, it); });
}

std::vector<ir::Entry> all_as_loaded(std::vector<ir::Entry> entries, Precision precision) {
  for (auto& [name, graph] : entries)
    graph = generation::with_caches_for(precision, as_loaded(std::move(graph)));
  return entries;
}

formats::NamedTensors read_weights_file(const std::string& path) {
  if (std::error_code unknown; !std::filesystem::exists(path, unknown) && !unknown) {
    fail("cannot read '{}': {}; a program's weights must lie beside its graph, under the same name",
         path, std::generic_category().message(ENOENT));
  }
  return formats::read_safetensors(path);
}

}  // namespace

std::filesystem::path weights_path_of(const std::filesystem::path& graph_path) {
  const auto beside = [](std::filesystem::path it) { return it.replace_extension(".safetensors"); };
  std::error_code missing;
  const bool is_here = exists(symlink_status(beside(graph_path), missing));
  return is_here || is_stream(graph_path) ? beside(graph_path) : beside(link_target(graph_path));
}

std::vector<std::filesystem::path> weight_files_of(const std::filesystem::path& path) {
  std::error_code unknown;
  if (is_regular_file(path, unknown) && !is_stream(path)) {
    const Bytes content = load_file(path);
    if (looks_like(content.view, FileFormat::onnx)) return model_in(path, content).external_files;
  }
  const std::filesystem::path weights = weights_path_of(path);
  return exists(weights, unknown) ? std::vector{weights} : std::vector<std::filesystem::path>{};
}

ir::Graph as_loaded(ir::Graph graph) {
  // Each pass copies the graph, which would be a large part of a warmed program's start.
  if (contains(graph, [](const ir::Node& it) { return it.op == ir::Op::call; }))
    graph = ir::inline_calls(graph);
  if (!graph.measured.empty()) graph = ir::check_measured_sizes(graph);
  for (const auto& node : graph.nodes()) {
    if (node->op != ir::Op::input) continue;
    if (role_of(node->value()) == Role::weight && is_updated(node->value())) {
      node->attributes["state"] = Sym(1);
    }
    if (role_of(node->value()) != Role::weight) node->attributes.erase("weight");
  }
  std::set<std::string> names;
  for (ir::Value& output : graph.outputs) {
    const std::string name = output_name(graph, names.size());
    if (!names.insert(name).second) fail("two results have the name '{}'", name);
    const Shape strides = contiguous_strides(output.shape());
    if (!ops::is_named_output(output)) {
      output = ops::copy(output, strides);
    } else if (output.node->get<Shape>("strides") != strides) {
      output = ops::named_output(output, name);
    }
  }
  return graph;
}

std::vector<ir::Entry> parse_program(const std::filesystem::path& path, const Bytes& text,
                                     Precision precision) {
  return all_as_loaded(entries_in(path, text), precision);
}

ProgramFile::ProgramFile(std::filesystem::path path, std::optional<Precision> precision,
                         WithoutGraph without_graph)
    : path(std::move(path)), content(load_file(this->path)) {
  // By its name too, so that a damaged one gets a message that fits.
  if (looks_like(content.view, FileFormat::onnx) ||
      (this->path.extension() == ".onnx" && !looks_like(content.view, FileFormat::graph))) {
    import_model(without_graph);
  } else {
    entries = entries_in(this->path, content);
  }
  if (precision) entries = all_as_loaded(std::move(entries), *precision);
}

void ProgramFile::import_model(WithoutGraph without_graph) {
  model = std::make_shared<const onnx::Model>(model_in(path, content));
  try {
    onnx::Imported imported = onnx::import_model(*model);
    entries.push_back({ir::kMainEntry, std::move(imported.graph)});
    imported_weights_ = std::move(imported.weights);
  } catch (const onnx::NeedsCall& error) {
    if (without_graph == WithoutGraph::refuse) {
      fail(
          "{}: {}; so each call needs a graph of its own, which only load() and `tilestitch run` "
          "make",
          path.string(), error.what());
    }
    entries.push_back({ir::kMainEntry, onnx::declared_interface(*model)});
    has_only_interface = true;
  } catch (const UserError& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

bool ProgramFile::has_weights() const { return model || exists(weights_path()); }

formats::NamedTensors ProgramFile::weights() const {
  return model ? imported_weights_ : read_weights(path, entries);
}

std::filesystem::path ProgramFile::weights_path() const {
  if (!model) return weights_path_of(path);
  return model->external_files.empty() ? path : model->external_files.front();
}

std::map<std::string, ir::Value> inputs_with(Role role, const std::vector<ir::Entry>& entries) {
  std::map<std::string, ir::Value> named;
  for (const ir::Entry& entry : entries) {
    for (const ir::Value& input : entry.graph.inputs()) {
      if (role_of(input) == role) named.try_emplace(name_of(input), input);
    }
  }
  return named;
}

formats::NamedTensors read_weights(const std::filesystem::path& graph_path,
                                   const std::vector<ir::Entry>& entries) {
  const std::string path = weights_path_of(graph_path);
  std::optional<formats::NamedTensors> file;
  formats::NamedTensors used;
  for (const ir::Entry& entry : entries) {
    for (const ir::Value& input : entry.graph.inputs()) {
      const Role role = role_of(input);
      if (role != Role::weight && (role != Role::state || input.node->has("zeros"))) continue;
      if (!file) file = read_weights_file(path);
      const std::string name = name_of(input);
      const auto found = file->find(name);
      if (found == file->end()) {
        fail("the weights in '{}' do not match the graph: '{}' is missing", path, name);
      }
      const Tensor& tensor = used[name] = found->second;
      if (input.type() != ir::Type{tensor.dtype(), to_shape(tensor.shape())}) {
        fail("the weights in '{}' do not match the graph: '{}' is {}, but must be {}", path, name,
             describe(tensor), input.type());
      }
    }
  }
  return used;
}

}  // namespace tilestitch
