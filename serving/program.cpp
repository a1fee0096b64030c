#include "tilestitch/program.h"

#include "serving/loaded_program.h"
#include "serving/ports.h"

namespace tilestitch {

Program::Program(std::shared_ptr<const detail::LoadedProgram> loaded, std::string entry)
    : loaded_(std::move(loaded)), entry_(std::move(entry)) {}

std::vector<std::string> Program::entries() const {
  std::vector<std::string> names;
  for (const EntryPoint& it : loaded_->entries()) names.push_back(it.name());
  return names;
}

Program Program::entry(const std::string& name) const {
  return {loaded_, loaded_->entry(name).name()};
}

std::vector<Port> Program::inputs() const { return loaded_->entry(entry_).inputs(); }
std::vector<Port> Program::outputs() const { return output_ports(loaded_->entry(entry_).graph()); }

State Program::new_state() const { return loaded_->new_state(); }

std::vector<Tensor> Program::run(const std::vector<Tensor>& inputs, const State& state,
                                 const std::vector<Tensor>& outputs) const {
  return loaded_->run(entry_, inputs, state, outputs);
}

std::map<std::string, Tensor> Program::run_named(const std::map<std::string, Tensor>& inputs,
                                                 const State& state) const {
  return run_by_name(*this, inputs, state);
}

void Program::preload() const { loaded_->preload(); }

Program load(const std::filesystem::path& path, const Options& options) {
  return {std::make_shared<const detail::LoadedProgram>(path, options), ""};
}

}  // namespace tilestitch
