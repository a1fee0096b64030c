#include "serving/loaded_program.h"

#include "base/check.h"
#include "formats/stored_tensor.h"
#include "runtime/backend.h"
#include "runtime/strided.h"
#include "serving/program_file.h"

namespace tilestitch::detail {

LoadedProgram::LoadedProgram(const std::filesystem::path& path, const Options& options)
    : settings_(settings_for_loading(options)),
      device_(runnable_target(settings_.target).device),
      frozen_(settings_) {
  const Bytes text = load_file(path);
  std::vector<ir::Entry> entries = parse_program(path, text, settings_.precision);
  text_digest_ = digest({text.view});
  for (const ir::Entry& entry : entries) {
    if (const auto breaks = ir::breaks_of(entry.graph); !breaks.empty()) {
      fail("{}: only its host can run {}", path.string(), breaks.front());
    }
  }
  weights_ = read_weights(path, entries);
  for (auto& [name, weight] : weights_) weight = kept_on(device_, weight);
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

State LoadedProgram::new_state() const {
  State state;
  for (const auto& [name, input] : state_) {
    if (input.node->has("zeros")) {
      state[name] = Tensor::empty(evaluate(input.shape(), {}), input.dtype(), device_);
      fill_bytes(state[name], 0);
    } else {
      state[name] = weights_.at(name).clone();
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

Settings settings_for_loading(Options options) {
  options.freeze = options.freeze.value_or(true);
  return resolve(options);
}

}  // namespace tilestitch::detail
