#include "tilestitch/program.h"

#include "api/saved/loaded_program.h"
#include "api/tracer/symbols.h"
#include "base/text.h"

namespace tilestitch {
namespace {

Port port_of(std::string name, ir::Value value) {
  Port port{std::move(name), {value.dtype()}};
  for (const Sym& size : value.shape()) port.type.shape.push_back(detail::Symbols::describe(size));
  return port;
}

}  // namespace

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

std::vector<Port> Program::inputs() const {
  const EntryPoint& entry = loaded_->entry(entry_);
  std::vector<Port> ports;
  for (const ir::Value& it : entry.signature().arguments()) {
    ports.emplace_back(port_of(name_of(it), it)).is_written = entry.updates(it);
  }
  return ports;
}

std::vector<Port> Program::outputs() const {
  std::vector<Port> ports;
  for (const ir::Value& it : loaded_->entry(entry_).graph().outputs) {
    ports.emplace_back(port_of(fmt::format("output_{}", ports.size()), it)).is_written = true;
  }
  return ports;
}

State Program::new_state() const { return loaded_->new_state(); }

std::vector<Tensor> Program::run(const std::vector<Tensor>& inputs, const State& state,
                                 const std::vector<Tensor>& outputs) const {
  return loaded_->entry(entry_).run(inputs, state, outputs);
}

void Program::preload() const {
  for (const EntryPoint& it : loaded_->entries()) it.preload();
}

Program load(const std::filesystem::path& path, const Options& options) {
  return {std::make_shared<const detail::LoadedProgram>(path, options), ""};
}

}  // namespace tilestitch
