#include "serving/loaded_program.h"

#include "base/check.h"
#include "formats/stored_tensor.h"
#include "runtime/strided.h"
#include "serving/program_file.h"

namespace tilestitch::detail {

LoadedProgram::LoadedProgram(const std::filesystem::path& path, const Options& options)
    : settings_(settings_for_loading(options)),
      device_(runnable_target(settings_.target).device),
      frozen_(settings_) {
  ProgramFile file(path, settings_.precision, ProgramFile::WithoutGraph::declare_interface);
  std::vector<ir::Entry>& entries = file.entries;
  has_only_interface_ = file.has_only_interface;
  if (file.model) for_calls_.emplace(file.model, settings_, frozen_);
  // Most of an ONNX file is weights, which content_digest() reads only when it is asked.
  const bool has_text = !file.model || has_only_interface_;
  text_digest_ = digest({has_text ? file.content.view : to_string(entries[0].graph)});
  for (const ir::Entry& entry : entries) {
    if (const auto breaks = ir::breaks_of(entry.graph); !breaks.empty()) {
      fail("{}: only its host can run {}", path.string(), breaks.front());
    }
  }
  weights_ = file.weights();
  state_ = inputs_with(Role::state, entries);
  try {
    for (ir::Entry& it : entries)
      entries_.emplace_back(std::move(it), settings_, weights_, frozen_);
  } catch (const UserError& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

const EntryPoint& LoadedProgram::entry(const std::string& name) const {
  return choose_entry(entries_, name, &EntryPoint::name);
}

std::vector<Tensor> LoadedProgram::run(const std::string& name,
                                       const std::vector<Tensor>& arguments, const State& state,
                                       const std::vector<Tensor>& outputs) const {
  const EntryPoint& general = entry(name);
  if (for_calls_ && (has_only_interface_ || !general.signature().accepts(arguments)))
    return for_calls_->entry_for(arguments)->run(arguments, state, outputs);
  return general.run(arguments, state, outputs);
}

void LoadedProgram::preload() const {
  if (has_only_interface_) return;
  for (const EntryPoint& it : entries_) it.preload();
}

State LoadedProgram::new_state() const {
  State state;
  for (const auto& [name, input] : state_) {
    state[name] = Tensor::empty(evaluate(input.shape(), {}), input.dtype(), device_);
    if (input.node->has("zeros")) {
      fill_bytes(state[name], 0);
    } else {
      copy_elements(weights_.at(name), state[name]);
    }
  }
  return state;
}

Digest LoadedProgram::content_digest() const {
  const auto of_weight = [](const auto& named) {
    return digest({formats::bytes_of_elements(named.second).view});
  };
  return digest({to_string(text_digest_), join(weights_, "", of_weight)});
}

Settings settings_for_loading(Options options, Settings defaults) {
  options.freeze = options.freeze.value_or(true);
  return resolve(options, std::move(defaults));
}

}  // namespace tilestitch::detail
