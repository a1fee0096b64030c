#include <cmath>
#include <unordered_map>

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

std::string text_of(const Origin& origin) {
  return fmt::format("{} {} {} {}", text_of(origin.op), text_of(origin.name), text_of(origin.scope),
                     text_of(origin.location));
}

class Printer {
 public:
  /// With `origins` it prints an outline, and collects them there.
  explicit Printer(std::vector<Origin>* origins = nullptr) : origins_(origins) {}

  /// Everything but the first line.
  std::string statements(const Graph& graph) {
    std::string text;
    for (const auto& [name, typical] : graph.symbols) {
      text += fmt::format("symbol {} = {}{}\n", name, origins_ != nullptr ? 0 : typical,
                          graph.measured.contains(name) ? " measured" : "");
    }
    for (const Guard& guard : graph.guards) text += fmt::format("guard {}\n", guard);
    for (const auto& node : graph.nodes()) {
      if (!node->results.empty()) text += join(node->values(), ", ", name_of) + " = ";
      text += definition(*node);
      if (node->origin) text += " @ " + show(*node->origin);
      text += '\n';
    }
    return text + fmt::format("return({})\n", join(graph.outputs, ", ", name_of));
  }

  std::string definition(const Node& node) {
    std::string text = fmt::format("{}({})", node.op, join(node.operands, ", ", name_of));
    for (const auto& [name, attribute] : node.attributes) {
      text += fmt::format(" {}={}", name,
                          std::visit([this](const auto& value) { return show(value); }, attribute));
    }
    return node.results.empty() ? text : fmt::format("{} : {}", text, join(node.results));
  }

 private:
  template <class T>
  std::string show(const T& value) {
    return text_of(value);
  }

  std::string show(const Origin& origin) {
    if (origins_ == nullptr) return text_of(origin);
    const auto [entry, is_new] = numbers_.try_emplace(text_of(origin), numbers_.size());
    if (is_new) origins_->push_back(origin);
    return std::to_string(entry->second);
  }

  std::string show(const Body& body) {
    std::string text = "(\n";
    for (const char c : statements(*body)) {
      if (text.back() == '\n') text += "  ";
      text += c;
    }
    return text + ")";
  }

  std::vector<Origin>* origins_;
  std::unordered_map<std::string, std::size_t> numbers_;
};

int version_of(const Graph& graph) {
  const auto is_new = [](const Node& it) {
    return is_ruled(it.op) || (it.op == Op::bits_of && it.type().dtype != DType::i32);
  };
  if (contains(graph, is_new)) return 3;
  return contains(graph, [](const Node& it) { return it.op == Op::dequantize; }) ? 2 : 1;
}

std::string header(int version) { return fmt::format("tilestitch graph {}\n", version); }

}  // namespace

std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string definition_of(const Node& node) { return Printer().definition(node); }

std::string to_string(const Graph& graph) {
  return header(version_of(graph)) + Printer().statements(graph);
}

std::string print_entries(const std::vector<Entry>& entries) {
  if (entries.size() == 1 && entries[0].name == kMainEntry) return to_string(entries[0].graph);
  std::string text;
  int version = 1;
  for (const auto& [name, graph] : entries) {
    text += fmt::format("\nentry {}\n{}", text_of(name), Printer().statements(graph));
    version = std::max(version, version_of(graph));
  }
  return header(version) + text;
}

Outline outline_of(const Graph& graph) {
  Outline outline;
  outline.text = Printer(&outline.origins).statements(graph);
  return outline;
}

}  // namespace tilestitch::ir
