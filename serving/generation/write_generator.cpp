#include "compiler/ir/rewriter.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"
#include "serving/generation/caches.h"
#include "serving/generation/format.h"

namespace tilestitch::generation {
namespace {

constexpr std::int64_t kTypicalLength = 128;
constexpr std::int64_t kTypicalBatch = 8;

std::string symbol_of(const Sym& size) {
  std::string name;
  size.for_each_atom([&](const Atom& atom) { name = atom.name; });
  if (name.empty() || size != Sym::symbol(name))
    fail("its code holds only for a size of {}, where any must do", size);
  return name;
}

std::vector<ir::Value> arguments_of(const Traced::Part& part) {
  std::vector<ir::Value> arguments;
  for (const ir::Value& it : part.graph->inputs()) {
    if (!part.held.contains(part.graph->position_of(it))) {
      arguments.push_back(it);
    } else if (is_updated(it)) {
      fail("it keeps state outside its cache, in '{}'", name_of(it));
    }
  }
  return arguments;
}

/// One entry point, as a special case of a traced graph.
struct Case {
  Bindings symbols{};
  Sym::Replacements sizes{};
  ir::Attributes marks{};     ///< For the first argument.
  std::optional<Sym> past{};  ///< If the position is to be this size, and not data.
};

ir::Graph specialized(const Traced::Part& part, std::size_t first_cache, const Case& wanted) {
  const std::vector<ir::Value> arguments = arguments_of(part);
  ir::Rewriter rewriter(*part.graph);
  ir::Graph& target = rewriter.target();
  for (const auto& [name, typical] : wanted.symbols) target.symbols[name] = typical;
  for (const auto& node : part.graph->nodes()) {
    if (node->op != ir::Op::input) {
      rewriter.clone(*node);
      continue;
    }
    const ir::Value input = node->value();
    const std::size_t place = std::ranges::find(arguments, input) - arguments.begin();
    ir::Attributes attributes = node->attributes;
    attributes["name"] = part.names.at(part.graph->position_of(input));
    if (place == 0) attributes.insert(wanted.marks.begin(), wanted.marks.end());
    if (place >= first_cache && place < arguments.size()) attributes["cache"] = Sym(1);
    target.origin = nullptr;
    if (place == 1 && wanted.past) {
      attributes = {{"name", "past"}, {"size", *wanted.past}, {"strides", Shape{}}};
      target.add(ir::Op::input, {}, attributes, {DType::i64});
      rewriter.replace(input, ops::expand(ops::size_value(target, *wanted.past), input.shape()));
    } else {
      rewriter.replace(input, target.add(ir::Op::input, {}, attributes, input.type()));
    }
  }
  ir::Graph graph = rewriter.finish();
  graph.substitute(wanted.sizes);
  for (const auto& [name, size] : wanted.sizes) graph.symbols.erase(name);
  for (const Guard& guard : graph.guards) {
    if (guard.proven() == false)
      fail("its code needs {}, which this capacity, one text or one token breaks", guard);
  }
  return ir::merge_common_subexpressions(ir::simplify(ir::inline_calls(graph)));
}

}  // namespace

void write_generator(const std::filesystem::path& path, const Traced& traced) {
  const std::vector<ir::Value> arguments = arguments_of(traced.step);
  const std::size_t first_cache = traced.encode ? 3 : 2;
  const auto step = [&](const Sym& batch, const Sym& length, const Sym& slots, Case wanted) {
    wanted.sizes = {{symbol_of(arguments[0].size(0)), batch},
                    {symbol_of(arguments[0].size(1)), length},
                    {symbol_of(arguments[first_cache].size(kSlotsAxis)), slots}};
    return specialized(traced.step, first_cache, wanted);
  };
  const Sym length = Sym::symbol("length");
  const Sym past = Sym::symbol("past");
  const std::int64_t typical = std::min(kTypicalLength, traced.capacity / 2);
  const ir::Attributes marks{{"generator", Sym(kFormatVersion)},
                             {"stop", to_shape(traced.stop)},
                             {"start", to_shape(traced.start)}};
  // Attention sees the slots up to the end of the chunk.
  const ir::Graph prefill = with_caches_held_as(
      step(1, length, past + length,
           {.symbols = {{"length", typical}, {"past", typical}}, .marks = marks, .past = past}),
      [&](ir::Value cache) {
        ir::Type type = cache.type();
        if (is_updated(cache)) type.shape[kSlotsAxis] = traced.capacity;
        return type;
      });
  const ir::Graph decode = step(1, 1, traced.capacity, {});
  const ir::Graph decode_batch =
      step(Sym::symbol("batch"), 1, traced.capacity, {.symbols = {{"batch", kTypicalBatch}}});
  std::vector<UnsavedEntry> entries{
      {entry_name(Entry::prefill), &prefill, traced.step.held},
      {entry_name(Entry::decode), &decode, traced.step.held},
      {entry_name(Entry::decode_batch), &decode_batch, traced.step.held}};
  ir::Graph encode;
  if (traced.encode) {
    const ir::Value source = arguments_of(*traced.encode).front();
    Case wanted;
    if (source.dtype() == DType::i64)
      wanted = {.symbols = {{"length", typical}}, .sizes = {{symbol_of(source.size(1)), length}}};
    encode = specialized(*traced.encode, 1, wanted);
    entries.push_back({entry_name(Entry::encode), &encode, traced.encode->held});
  }
  write_program(path, entries);
}

}  // namespace tilestitch::generation
