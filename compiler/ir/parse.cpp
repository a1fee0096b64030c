#include "base/check.h"
#include "compiler/ir/scanner.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"

namespace tilestitch::ir {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Graph graph() {
    header();
    while (in_.accept_word("symbol")) symbol();
    while (!in_.accept_word("return")) node();
    graph_.outputs = operands();
    in_.end_line();
    if (in_.peek() != '\0') in_.error("nothing may follow the return");
    verify(graph_);
    return std::move(graph_);
  }

 private:
  void header() {
    in_.skip_empty_lines();
    if (!in_.accept_word("tilestitch") || !in_.accept_word("graph")) {
      in_.error("expected 'tilestitch graph' and a version");
    }
    const std::size_t start = in_.mark();
    if (const std::int64_t version = in_.integer(); version != kTextVersion) {
      in_.error_at(start, fmt::format("the format version is {}, but this release reads only {}",
                                      version, kTextVersion));
    }
    in_.end_line();
  }

  void symbol() {
    if (!in_.at_word() || in_.at_float()) in_.error("expected the symbol's name");
    const std::size_t start = in_.mark();
    const std::string name = in_.word();
    in_.expect('=');
    const std::int64_t typical = in_.integer();
    if (typical < 0) in_.error_at(start, "a symbol cannot be negative");
    if (!graph_.symbols.emplace(name, typical).second) in_.error_at(start, "it is defined twice");
    in_.end_line();
  }

  void node() {
    if (in_.peek() == '\0') in_.error("the graph ends without a return");
    const std::size_t start = in_.mark();
    std::vector<std::string> names;
    if (in_.peek() == '%') {
      names = separated([&] { return value_name(); });
      in_.expect('=');
    }
    const Op op = named("operator", find_op);
    std::vector<Value> arguments = operands();
    Attributes attributes;
    std::map<std::string, std::vector<Number>> data;  // These await the type, which comes last.
    while (in_.at_word()) {
      const std::string name = in_.word();
      in_.expect('=');
      if (in_.peek() == '{') {
        data[name] = enclosed('{', '}', [&] { return in_.number(); });
      } else {
        attributes[name] = attribute();
      }
    }
    std::vector<Type> types;
    if (in_.accept(':')) types = separated([&] { return type(); });
    try {
      if (names.size() != types.size()) fail("each result needs a name and a type");
      for (const auto& [name, elements] : data) attributes[name] = tensor(elements, types);
      define(names, types, graph_.add_node(op, std::move(arguments), std::move(attributes), types));
    } catch (const UserError& error) {
      in_.error_at(start, error.what());
    }
    in_.end_line();
  }

  void define(const std::vector<std::string>& names, const std::vector<Type>& types,
              const Node& node) {
    if (node.results != types) {
      fail("{} gives {}, not {}", node.op, join(node.results), join(types));
    }
    for (int i = 0; i < std::ssize(names); ++i) {
      if (!values_.emplace(names[i], node.value(i)).second) fail("%{} is defined twice", names[i]);
    }
  }

  static Tensor tensor(const std::vector<Number>& elements, const std::vector<Type>& types) {
    if (types.size() != 1 || element_count(types[0].shape) != std::ssize(elements)) {
      fail("{} elements do not fill the result", elements.size());
    }
    Tensor data = Tensor::empty(evaluate(types[0].shape, {}), types[0].dtype);
    for (std::int64_t i = 0; i < data.numel(); ++i) {
      write_element(data.raw_data(), data.dtype(), i, elements[i]);
    }
    return data;
  }

  std::string value_name() {
    in_.expect('%');
    return in_.word();
  }

  std::vector<Value> operands() {
    return enclosed('(', ')', [&] {
      const std::size_t start = in_.mark();
      const std::string name = value_name();
      const auto found = values_.find(name);
      if (found == values_.end()) in_.error_at(start, fmt::format("%{} is not defined", name));
      return found->second;
    });
  }

  Attribute attribute() {
    if (in_.peek() == '"') return in_.quoted();
    if (in_.peek() == '[') return sizes();
    if (in_.at_float()) return as_double(in_.number());
    return sum(0);
  }

  Type type() {
    if (in_.accept_word("opaque")) return {.opaque = true};
    const DType dtype = named("dtype", parse_dtype);
    return {dtype, sizes()};
  }

  Shape sizes() {
    return enclosed('[', ']', [&] { return sum(0); });
  }

  Sym sum(int depth) {
    constexpr int kDeepest = 64;
    if (depth > kDeepest) in_.error("the size is nested too deeply");
    Sym total = product(depth);
    while (in_.peek() == '+' || in_.peek() == '-') {
      const int sign = in_.accept('-') ? -1 : 1;
      in_.accept('+');
      total += sign * product(depth);
    }
    return total;
  }

  Sym product(int depth) {
    Sym total = factor(depth);
    while (in_.accept('*')) total *= factor(depth);
    return total;
  }

  Sym factor(int depth) {
    if (in_.at_integer()) return in_.integer();
    const int sign = in_.accept('-') ? -1 : 1;
    const std::size_t start = in_.mark();
    const std::string name = in_.word();
    if (graph_.symbols.contains(name) && in_.peek() != '(') return sign * Sym::symbol(name);
    using enum Atom::Kind;
    for (const Atom::Kind kind : {floor_div, mod, min, max}) {
      if (name != function_name(kind)) continue;
      const Shape pair = enclosed('(', ')', [&] { return sum(depth + 1); });
      if (pair.size() != 2) in_.error_at(start, fmt::format("{} takes two sizes", name));
      return sign * combine(kind, pair[0], pair[1]);
    }
    in_.error_at(start, fmt::format("'{}' is not a size or a declared symbol", name));
  }

  template <class T>
  T named(std::string_view what, std::optional<T> (*find)(std::string_view)) {
    const std::size_t start = in_.mark();
    const std::string name = in_.word();
    const std::optional<T> found = find(name);
    if (!found) in_.error_at(start, fmt::format("unknown {} '{}'", what, name));
    return *found;
  }

  template <class Read>
  std::vector<std::invoke_result_t<Read>> separated(const Read& read) {
    std::vector<std::invoke_result_t<Read>> items{read()};
    while (in_.accept(',')) items.push_back(read());
    return items;
  }

  template <class Read>
  std::vector<std::invoke_result_t<Read>> enclosed(char open, char close, const Read& read) {
    in_.expect(open);
    if (in_.accept(close)) return {};
    auto items = separated(read);
    in_.expect(close);
    return items;
  }

  Scanner in_;
  Graph graph_;
  std::map<std::string, Value> values_;
};

}  // namespace

Graph parse_graph(std::string_view text) { return Parser(text).graph(); }

}  // namespace tilestitch::ir
