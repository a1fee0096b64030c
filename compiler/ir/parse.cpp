#include <algorithm>

#include "base/check.h"
#include "base/limits.h"
#include "compiler/ir/scanner.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"

namespace tilestitch::ir {
namespace {

void read_header(Scanner& in) {
  in.skip_empty_lines();
  if (!in.accept_word("tilestitch") || !in.accept_word("graph")) {
    in.error("expected 'tilestitch graph' and a version");
  }
  const std::size_t start = in.mark();
  if (const std::int64_t version = in.integer(); version < 1 || version > kTextVersion) {
    in.error_at(start, fmt::format("the format version is {}, but this release reads only 1 to {}",
                                   version, kTextVersion));
  }
}

/// Reads one graph, from the line after its opening up to its return.
class Parser {
 public:
  /// `nodes` counts those of the whole text.
  Parser(Scanner& in, int nesting, std::int64_t& nodes)
      : in_(in), nesting_(nesting), nodes_(nodes) {}

  Graph graph() {
    in_.expect_within(limits::kNesting, nesting_);
    while (in_.accept_word("symbol")) symbol();
    while (in_.accept_word("guard")) guard();
    while (!in_.accept_word("return")) node();
    graph_.outputs = operands();
    graph_.origin = nullptr;
    in_.end_line();
    return std::move(graph_);
  }

 private:
  void symbol() {
    in_.expect_within(limits::kNodes, ++nodes_);
    if (!in_.at_word() || in_.at_float()) in_.error("expected the symbol's name");
    const std::size_t start = in_.mark();
    const std::string name = in_.word();
    in_.expect('=');
    const std::int64_t typical = in_.integer();
    if (typical < 0) in_.error_at(start, "a symbol cannot be negative");
    if (!graph_.symbols.emplace(name, typical).second) in_.error_at(start, "it is defined twice");
    if (in_.accept_word("measured")) graph_.measured.insert(name);
    in_.end_line();
  }

  void guard() {
    in_.expect_within(limits::kNodes, ++nodes_);
    using enum Guard::Relation;
    const Sym left = sum(0);
    const auto relation = in_.accept('<') ? at_most : in_.accept('!') ? not_equal : equal;
    if (relation == equal) in_.expect('=');
    in_.expect('=');
    graph_.guards.push_back({left - sum(0), relation});
    in_.end_line();
  }

  OriginRef origin() {
    if (!in_.accept('@')) return nullptr;
    return std::make_shared<const Origin>(
        Origin{in_.quoted(), in_.quoted(), in_.quoted(), in_.quoted()});
  }

  void node() {
    if (in_.peek() == '\0') in_.error("the graph ends without a return");
    in_.expect_within(limits::kNodes, ++nodes_);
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
    graph_.origin = origin();
    if (in_.peek() != '\n' && in_.peek() != '\0') in_.error("unexpected text in the node");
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
    if (in_.peek() == '[') return sizes(limits::kListed);
    if (in_.at_float()) return as_double(in_.number());
    if (in_.accept('(')) {
      in_.end_line();
      Body body = std::make_shared<const Graph>(Parser(in_, nesting_ + 1, nodes_).graph());
      in_.expect(')');
      return body;
    }
    return sum(0);
  }

  Type type() {
    if (in_.accept_word("opaque")) return {.opaque = true};
    const DType dtype = named("dtype", parse_dtype);
    return {dtype, sizes(limits::kRank)};
  }

  Shape sizes(const limits::Limit& limit) {
    std::int64_t rank = 0;
    return enclosed('[', ']', [&] {
      in_.expect_within(limit, ++rank);
      return sum(0);
    });
  }

  Sym sum(int depth) {
    in_.expect_within(limits::kNesting, depth);
    Sym total = product(depth);
    while (in_.peek() == '+' || in_.peek() == '-') {
      const int sign = in_.accept('-') ? -1 : 1;
      in_.accept('+');
      total = bounded(total + sign * product(depth));
    }
    return total;
  }

  /// Simplifying copies operands, so a short text could otherwise make a vast expression.
  Sym bounded(Sym size) {
    std::int64_t atoms = 0;
    size.for_each_atom([&](const Atom& /*atom*/) { in_.expect_within(limits::kAtoms, ++atoms); });
    return size;
  }

  Sym product(int depth) {
    Sym total = factor(depth);
    while (in_.accept('*')) total = bounded(total * factor(depth));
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
      return bounded(sign * combine(kind, pair[0], pair[1]));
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
    while (in_.accept(',')) {
      in_.expect_within(limits::kListed, std::ssize(items) + 1);
      items.push_back(read());
    }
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

  Scanner& in_;
  int nesting_;
  std::int64_t& nodes_;
  Graph graph_;
  std::map<std::string, Value> values_;
};

Graph read_verified(Scanner& in, std::size_t start, std::int64_t& nodes) {
  Graph graph = Parser(in, 0, nodes).graph();
  try {
    verify(graph);
  } catch (const UserError& error) {
    in.error_at(start, fmt::format("in the graph that starts here: {}", error.what()));
  }
  return graph;
}

}  // namespace

std::vector<Entry> parse_entries(std::string_view text) {
  limits::kGraphBytes.expect(std::ssize(text));
  Scanner in(text);
  read_header(in);
  in.end_line();
  std::vector<Entry> entries;
  std::int64_t nodes = 0;
  do {
    in.expect_within(limits::kEntries, std::ssize(entries) + 1);
    const std::size_t start = in.mark();
    std::string name = kMainEntry;
    if (in.accept_word("entry")) {
      name = in.quoted();
      in.end_line();
    } else if (!entries.empty()) {
      in.error("nothing but another entry may follow the return");
    }
    if (std::ranges::count(entries, name, &Entry::name) > 0) {
      in.error_at(start, fmt::format("the entry '{}' is defined twice", name));
    }
    entries.push_back({name, read_verified(in, start, nodes)});
  } while (in.peek() != '\0');
  return entries;
}

Graph parse_graph(std::string_view text) {
  std::vector<Entry> entries = parse_entries(text);
  if (entries.size() != 1) fail("the text has {} entries, not one", entries.size());
  return std::move(entries[0].graph);
}

}  // namespace tilestitch::ir
