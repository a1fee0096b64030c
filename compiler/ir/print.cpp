#include <cmath>

#include "base/text.h"
#include "compiler/ir/text.h"

namespace tilestitch::ir {
namespace {

std::string name_of(const Value& value) { return fmt::format("%{}", value.id()); }

std::string text_of(const Sym& size) { return to_string(size); }
std::string text_of(const Shape& sizes) { return to_string(sizes); }
std::string text_of(double value) { return float_text(value); }

std::string text_of(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    quoted += byte < ' ' || c == '"' || c == '\\' ? fmt::format("\\{:02x}", byte) : std::string{c};
  }
  return quoted + '"';
}

std::string text_of(const Tensor& data) {
  std::string text;
  for (std::int64_t i = 0; i < data.numel(); ++i) {
    const Number element = read_element(data.raw_data(), data.dtype(), i);
    if (i > 0) text += ", ";
    text += is_float(data.dtype()) ? float_text(std::get<double>(element))
                                   : std::to_string(std::get<std::int64_t>(element));
  }
  return "{" + text + "}";
}

/// Everything but the first line.
std::string statements_of(const Graph& graph) {
  std::string text;
  for (const auto& [name, typical] : graph.symbols) {
    const bool is_measured = graph.measured.contains(name);
    text += fmt::format("symbol {} = {}{}\n", name, typical, is_measured ? " measured" : "");
  }
  for (const Guard& guard : graph.guards) text += fmt::format("guard {}\n", guard);
  for (const auto& node : graph.nodes()) {
    if (!node->results.empty()) text += join(node->values(), ", ", name_of) + " = ";
    text += definition_of(*node);
    if (const OriginRef& origin = node->origin) {
      text += fmt::format(" @ {} {} {} {}", text_of(origin->op), text_of(origin->name),
                          text_of(origin->scope), text_of(origin->location));
    }
    text += '\n';
  }
  return text + fmt::format("return({})\n", join(graph.outputs, ", ", name_of));
}

std::string text_of(const Body& body) {
  std::string text = "(\n";
  for (const char c : statements_of(*body)) {
    if (text.back() == '\n') text += "  ";
    text += c;
  }
  return text + ")";
}

}  // namespace

std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string definition_of(const Node& node) {
  std::string text = fmt::format("{}({})", node.op, join(node.operands, ", ", name_of));
  for (const auto& [name, attribute] : node.attributes) {
    text += fmt::format(" {}={}", name,
                        std::visit([](const auto& value) { return text_of(value); }, attribute));
  }
  return node.results.empty() ? text : fmt::format("{} : {}", text, join(node.results));
}

std::string to_string(const Graph& graph) {
  return fmt::format("tilestitch graph {}\n{}", kTextVersion, statements_of(graph));
}

}  // namespace tilestitch::ir
