#include "serving/ports.h"

#include "base/text.h"
#include "compiler/ops/results.h"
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

std::string numbered_output(std::size_t position) { return fmt::format("output_{}", position); }

std::string output_name(const ir::Graph& graph, std::size_t position) {
  const ir::Value output = graph.outputs[position];
  return ops::is_named_output(output) ? output.node->get<std::string>("name")
                                      : numbered_output(position);
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  return names;
}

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
    ports.push_back(port_of(output_name(graph, ports.size()), it, true));
  return ports;
}

}  // namespace tilestitch
