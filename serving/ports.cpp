#include "serving/ports.h"

#include "base/text.h"
#include "driver/symbolic_dim.h"
#include "serving/signature.h"

namespace tilestitch {
namespace {

Port port_of(std::string name, ir::Value value, bool is_written) {
  Port port{std::move(name), {value.dtype()}, is_written};
  for (const Sym& size : value.shape())
    port.type.shape.push_back(detail::SymbolicDim::describe(size));
  return port;
}

}  // namespace

std::string output_name(std::size_t position) { return fmt::format("output_{}", position); }

std::vector<Port> input_ports(const ir::Graph& graph) {
  std::vector<Port> ports;
  for (const ir::Value& it : graph.inputs()) {
    if (role_of(it) == Role::argument) ports.push_back(port_of(name_of(it), it, is_updated(it)));
  }
  return ports;
}

std::vector<Port> output_ports(const ir::Graph& graph) {
  std::vector<Port> ports;
  ports.reserve(graph.outputs.size());
  for (const ir::Value& it : graph.outputs)
    ports.push_back(port_of(output_name(ports.size()), it, true));
  return ports;
}

}  // namespace tilestitch
