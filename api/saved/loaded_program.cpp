#include "api/saved/loaded_program.h"

#include "api/saved/program_file.h"
#include "base/check.h"
#include "runtime/cuda/gpu.h"
#include "runtime/strided.h"

namespace tilestitch::detail {

LoadedProgram::LoadedProgram(const std::filesystem::path& path, const Options& options)
    : settings_(settings_for_loading(options)),
      device_(runnable_target(settings_.target).device),
      frozen_(settings_) {
  std::vector<ir::Entry> entries = read_program(path);
  for (const ir::Entry& entry : entries) {
    if (const auto breaks = ir::breaks_of(entry.graph); !breaks.empty()) {
      fail("{}: only its host can run {}", path.string(), breaks.front());
    }
  }
  weights_ = read_weights(path, entries);
  for (auto& [name, weight] : weights_) weight = cuda::kept_on(device_, weight);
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
  for (const EntryPoint& entry : entries_) {
    for (const ir::Value& input : entry.graph().inputs()) {
      if (role_of(input) != Role::state || state.contains(name_of(input))) continue;
      Tensor& tensor = state[name_of(input)];
      if (input.node->has("zeros")) {
        tensor = Tensor::empty(evaluate(input.shape(), {}), input.dtype(), device_);
        fill_bytes(tensor, 0);
      } else {
        tensor = weights_.at(name_of(input)).clone();
      }
    }
  }
  return state;
}

Settings settings_for_loading(Options options) {
  options.freeze = options.freeze.value_or(true);
  return resolve(options);
}

}  // namespace tilestitch::detail
