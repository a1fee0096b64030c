#include "frontends/onnx/import.h"

#include <algorithm>

#include "base/check.h"
#include "base/progress.h"
#include "compiler/ir/conditions.h"
#include "compiler/ir/verify.h"
#include "compiler/ops/results.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/idioms.h"
#include "frontends/onnx/scope.h"
#include "frontends/onnx/support.h"
#include "runtime/strided.h"

namespace tilestitch::onnx {
namespace {

/// A name that a graph's text can hold.
std::string as_identifier(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char it) { return it > 127 || std::isalnum(it) == 0; }, '_');
  const bool looks_like_number =
      text.empty() || std::isdigit(text[0]) != 0 || text == "nan" || text == "inf";
  return looks_like_number ? "_" + text : text;
}

/// Gives each dynamic size a symbol. Those of one name share it, unless a call shows otherwise.
class SymbolNames {
 public:
  std::string of(const PortDef& port, std::size_t axis, std::int64_t given = 0) {
    std::string label = port.shape ? (*port.shape)[axis].name : "";
    // Exporters write these for sizes that have nothing to do with each other.
    if (label.empty() || label == "?" || label == "None")
      label = fmt::format("{}_{}", port.name, axis);
    const auto [entry, is_new] = names_.try_emplace({label, given}, as_identifier(label));
    while (is_new && !taken_.insert(entry->second).second) entry->second += '_';
    return entry->second;
  }

 private:
  std::map<std::pair<std::string, std::int64_t>, std::string> names_;
  std::set<std::string> taken_;
};

auto count_dynamic(const std::vector<Dimension>& shape) {
  return std::ranges::count_if(shape, [](const Dimension& it) { return !it.size; });
}

/// A file has no example of its sizes. These are large enough that what is tuned for them serves
/// any size, and divide by most strides. A higher `rung` has larger ones.
std::int64_t guessed_size(const std::vector<Dimension>& shape, std::size_t axis, int rung) {
  const bool is_image = shape.size() >= 4;
  if (axis > 0) return is_image ? 128 << rung : 128 << 3 * rung;
  const bool is_only_one = count_dynamic(shape) == 1;
  return is_only_one && shape.size() <= 2 ? 32 : 2;  // With 1, Squeeze would take the batch away.
}

void expect_as_declared(const PortDef& port, const Tensor& given) {
  const auto fits = [](const Dimension& it, std::int64_t size) {
    return it.size.value_or(size) == size;
  };
  if (given.dtype() == port.type->dtype() &&
      (!port.shape || std::ranges::equal(*port.shape, given.shape(), fits)))
    return;
  const auto text = [](const Dimension& it) {
    return it.size ? std::to_string(*it.size) : it.name.empty() ? "?" : it.name;
  };
  fail("the input '{}' is {}, but must be {}[{}]{}", port.name, describe(given), port.type->dtype(),
       port.shape ? join(*port.shape, ", ", text) : "...",
       given.dtype() == port.type->dtype() ? "" : "; inputs are not converted, so cast it first");
}

void declare_symbols(const Shape& shape, const Assumptions& assumptions, ir::Graph& graph) {
  for (const Sym& size : shape) {
    size.for_each_atom([&](const Atom& it) {
      if (it.is_variable()) graph.symbols[it.name] = assumptions.typical().at(it.name);
    });
  }
}

/// Whether strides have shrunk the typical sizes to where a plan for them would serve others badly.
bool has_shrunk(const ir::Graph& graph) {
  constexpr std::int64_t kFewestPlaces = 8;
  return contains(graph, [&](const ir::Node& it) {
    if (it.op != ir::Op::convolution) return false;
    const Sym places = element_count({it.type().shape.begin() + 2, it.type().shape.end()});
    return !places.is_constant() && !it.graph->depends_on_data(places) &&
           places.evaluate(it.graph->symbols) < kFewestPlaces;
  });
}

class Importer {
 public:
  Importer(const Model& model, const std::vector<Tensor>* call, int rung)
      : model_(model), call_(call), rung_(rung), assumptions_(call != nullptr) {}

  /// An attempt that finds sizes to be equal is followed by one that has fewer symbols.
  Imported run() {
    for (;;) {
      try {
        Imported imported = attempt();
        if (!assumptions_.start_again()) return finished(std::move(imported));
      } catch (const PinnedMore&) {
        assumptions_.start_again();
      } catch (const UserError& error) {
        if (assumptions_.start_again()) continue;
        if (assumptions_.has_guessed()) throw NeedsCall(error.what());
        throw;
      }
    }
  }

 private:
  Imported attempt() {
    Builder builder(assumptions_);
    ir::Graph& graph = builder.graph();
    Imported imported;
    SymbolNames names;
    Operands inputs;
    for (const PortDef& port : model_.graph.inputs) {
      const auto position = static_cast<int>(inputs.size());
      const Shape shape = shape_of(port, position, names);
      declare_symbols(shape, assumptions_, graph);
      inputs.emplace_back(builder.argument({port.type->dtype(), shape}, port.name));
      if (!assumptions_.pinned().contains(position)) continue;
      const Tensor& value = imported.pinned[position] = (*call_)[position].to({}).clone();
      inputs.back() = value.numel() == 0 ? inputs.back() : ops::constant(graph, value);
    }
    const Operands results = Scope(model_, builder).run(model_.graph, inputs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::string& name = model_.graph.outputs[i].name;
      if (results[i].tensor.node == nullptr) fail("the output '{}' is no tensor", name);
      graph.outputs.push_back(ops::named_output(results[i].plain(), name));
    }
    graph.guards = assumptions_.guards();
    imported.graph = std::move(graph);
    imported.weights = builder.weights();
    return imported;
  }

  Shape shape_of(const PortDef& port, int position, SymbolNames& names) {
    if (call_ == nullptr && !port.shape)
      fail<NeedsCall>("the file gives no shape for the input '{}'", port.name);
    const Sizes given = call_ == nullptr ? Sizes(port.shape->size()) : (*call_)[position].shape();
    if (assumptions_.pinned().contains(position)) return to_shape(given);
    Shape shape;
    for (std::size_t axis = 0; axis < given.size(); ++axis) {
      const auto declared = port.shape ? (*port.shape)[axis].size : std::nullopt;
      const auto typical = call_ != nullptr ? given[axis] : guessed_size(*port.shape, axis, rung_);
      // A plan that is made for no elements serves no others.
      shape.push_back(declared || typical == 0
                          ? declared.value_or(0)
                          : assumptions_.declare(names.of(port, axis, given[axis]), typical));
    }
    return shape;
  }

  static Imported finished(Imported imported) {
    ir::Graph& graph = imported.graph = rewrite_idioms(imported.graph);
    ir::verify(graph);
    for (const auto& node : graph.nodes()) {
      for (const Guard& guard : conditions_of(*node)) {
        if (graph.depends_on_data(guard.difference) || guard.holds(graph.symbols)) continue;
        fail("node '{}': its input is too small, as {} fails",
             node->origin ? node->origin->name : "", guard);
      }
    }
    return imported;
  }

  const Model& model_;
  const std::vector<Tensor>* call_;
  int rung_;
  Assumptions assumptions_;
};

}  // namespace

Imported import_model(const Model& model) {
  constexpr int kRungs = 3;
  const Activity activity("importing the ONNX model");
  expect_supported(model);
  const auto varies = [](const PortDef& it) { return it.shape && count_dynamic(*it.shape) > 0; };
  const int rungs = std::ranges::any_of(model.graph.inputs, varies) ? kRungs : 1;
  std::optional<Imported> best;
  std::exception_ptr first_error;
  for (int rung = 0; rung < rungs && (!best || has_shrunk(best->graph)); ++rung) {
    try {
      best = Importer(model, nullptr, rung).run();
    } catch (const NeedsCall&) {
      throw;
    } catch (const UserError&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (!best) std::rethrow_exception(first_error);
  return std::move(*best);
}

Imported import_model(const Model& model, const std::vector<Tensor>& arguments) {
  const std::vector<PortDef>& ports = model.graph.inputs;
  if (arguments.size() != ports.size()) {
    fail("the program takes {} input(s) ({}), but got {}", ports.size(),
         join(ports, ", ", &PortDef::name), arguments.size());
  }
  for (std::size_t i = 0; i < ports.size(); ++i) expect_as_declared(ports[i], arguments[i]);
  const Activity activity("importing the ONNX model");
  return Importer(model, &arguments, 0).run();
}

ir::Graph declared_interface(const Model& model) {
  ir::Graph graph;
  SymbolNames names;
  const auto type_of = [&](const PortDef& port, bool is_result) {
    ir::Type type{port.type != nullptr ? port.type->dtype() : DType::f32};
    for (std::size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
      const auto declared = (*port.shape)[axis].size;
      const std::string name = names.of(port, axis);
      type.shape.push_back(declared ? *declared : Sym::symbol(name));
      const auto typical = guessed_size(*port.shape, axis, 0);
      if (!declared && graph.symbols.emplace(name, typical).second && is_result)
        graph.measured.insert(name);
    }
    return type;
  };
  for (const PortDef& port : model.graph.inputs) {
    const ir::Type type = type_of(port, false);
    graph.add(ir::Op::input, {}, {{"name", port.name}, {"strides", contiguous_strides(type.shape)}},
              type);
  }
  for (const PortDef& port : model.graph.outputs) {
    const auto [dtype, shape, opaque] = type_of(port, true);
    graph.outputs.push_back(
        ops::named_output(ops::expand(ops::literal(graph, 0.0, dtype), shape), port.name));
  }
  return graph;
}

}  // namespace tilestitch::onnx
