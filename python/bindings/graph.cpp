#include "compiler/ir/graph.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "compiler/ir/text.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/steps.h"
#include "compiler/passes/partition.h"
#include "compiler/passes/passes.h"
#include "python/bindings/bindings.h"
#include "python/bindings/tensors.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilestitch::python {
namespace {

using ir::Graph;
using ir::Op;
using ir::Value;

void bind_enums(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    dtypes.value(to_string(static_cast<DType>(i)).c_str(), static_cast<DType>(i));
  }
  nb::enum_<Op> primitives(module, "Op");
  for (int i = 0; i <= static_cast<int>(Op::external); ++i) {
    primitives.value(to_string(static_cast<Op>(i)).c_str(), static_cast<Op>(i));
  }
}

void bind_sizes(nb::module_& module) {
  nb::class_<Sym>(module, "Size")
      .def(nb::init_implicit<std::int64_t>())
      .def("__add__", [](const Sym& a, const Sym& b) { return a + b; })
      .def("__sub__", [](const Sym& a, const Sym& b) { return a - b; })
      .def("__mul__", [](const Sym& a, const Sym& b) { return a * b; })
      .def("__floordiv__", [](const Sym& a, const Sym& b) { return floor_div(a, b); })
      .def("__mod__", [](const Sym& a, const Sym& b) { return mod(a, b); })
      .def("min", [](const Sym& a, const Sym& b) { return min(a, b); })
      .def("max", [](const Sym& a, const Sym& b) { return max(a, b); })
      .def("same_as", [](const Sym& a, const Sym& b) { return a == b; })
      .def("provably_at_most", provably_at_most)
      .def("__repr__", [](const Sym& size) { return to_string(size); });
}

void require(Graph& graph, const Guard& guard) {
  if (guard.proven() != true && std::ranges::count(graph.guards, guard) == 0)
    graph.guards.push_back(guard);
}

/// One of Python's operators, between two values or between a value and a number.
void bind_operator(nb::class_<Value>& values, std::string_view name, Op op) {
  const auto with_number = [op](bool is_first) {
    return [=](Value x, Number number) {
      return ops::with_number(op, op == Op::div ? ops::to_float(x) : x, number, is_first);
    };
  };
  const std::string plain = fmt::format("__{}__", name);
  values
      .def(plain.c_str(),
           [op](Value a, Value b) { return op == Op::div ? a / b : ops::elementwise(op, {a, b}); })
      .def(plain.c_str(), with_number(false))
      .def(fmt::format("__r{}__", name).c_str(), with_number(true));
}

void bind_graph_class(nb::module_& module) {
  nb::class_<ir::Type>(module, "Type")
      .def(nb::init<DType, Shape, bool>(), "dtype"_a, "shape"_a, "opaque"_a = false)
      .def_prop_ro("shape", [](const ir::Type& type) { return type.shape; })
      .def_ro("opaque", &ir::Type::opaque)
      .def("same_as", [](const ir::Type& a, const ir::Type& b) { return a == b; })
      .def("__repr__", [](const ir::Type& type) { return to_string(type); });

  // A Value does not keep its graph alive: the importer, which alone has both, does.
  nb::class_<Value> values(module, "Value");
  values.def_prop_ro("type", [](Value x) { return x.type(); })
      .def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("shape", [](Value x) { return x.shape(); })
      .def_prop_ro("graph", &Value::graph, nb::rv_policy::reference)
      .def_prop_ro("rank", &Value::rank)
      .def("__neg__", [](Value x) { return -x; })
      .def("__invert__", [](Value x) { return ops::unary(Op::bit_not, x); });
  bind_operator(values, "add", Op::add);
  bind_operator(values, "sub", Op::sub);
  bind_operator(values, "mul", Op::mul);
  bind_operator(values, "truediv", Op::div);
  bind_operator(values, "and", Op::bit_and);
  bind_operator(values, "or", Op::bit_or);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("symbol",
           [](Graph& graph, const std::string& name, std::int64_t typical) {
             graph.symbols[name] = typical;
             return Sym::symbol(name);
           })
      .def("measured_symbol",
           [](Graph& graph, const std::string& name, std::int64_t typical) {
             graph.symbols[name] = typical;
             graph.measured.insert(name);
             return Sym::symbol(name);
           })
      .def_static("parse", [](const std::string& text) { return ir::parse_graph(text); })
      .def("adopt_symbols", &Graph::adopt_symbols)
      .def("depends_on_data", &Graph::depends_on_data)
      .def("typical",
           [](const Graph& graph, const Sym& size) { return size.evaluate(graph.symbols); })
      .def(
          "set_origin",
          [](Graph& graph, const std::optional<Origin>& origin) {
            graph.origin = origin ? std::make_shared<const Origin>(*origin) : nullptr;
          },
          "origin"_a.none())
      .def("input", ops::input)
      .def("named_input",
           [](Graph& graph, const ir::Type& type,
              const std::map<std::string, std::variant<Sym, std::string>>& marks) {
             ir::Attributes attributes{{"strides", contiguous_strides(type.shape)}};
             for (const auto& mark : marks)
               std::visit([&](const auto& it) { attributes[mark.first] = it; }, mark.second);
             return graph.add(Op::input, {}, attributes, type);
           })
      .def("require_at_most",
           [](Graph& graph, const Sym& a, const Sym& b) { require(graph, Guard::at_most(a, b)); })
      .def("require_equal",
           [](Graph& graph, const Sym& a, const Sym& b, bool outcome) {
             require(graph, outcome ? Guard::equal(a, b) : Guard::equal(a, b).negated());
           })
      .def("input_for", ops::input_for)
      .def("updated_inputs",
           [](const Graph& graph) {
             return Sizes(graph.updated_inputs().begin(), graph.updated_inputs().end());
           })
      .def("constant",
           [](Graph& graph, nb::handle tensor) {
             return ops::constant(graph, borrow_tensor(tensor));
           })
      .def("literal", ops::literal)
      .def("size_value", ops::size_value)
      .def("iota", ops::iota)
      .def("external", ops::external)
      .def("mark_communication", ops::mark_communication)
      .def("mark_as_training",
           [](Graph& graph) {
             for (const auto& node : graph.nodes()) {
               if (node->op == ir::Op::input) node->attributes["training"] = Sym(1);
             }
           })
      .def("add_output", [](Graph& graph, Value value) { graph.outputs.push_back(value); })
      .def("__str__", [](const Graph& graph) { return to_string(graph); });
}

ir::Body as_body(const Graph& graph) {
  return std::make_shared<const Graph>(ir::check_measured_sizes(graph));
}

void bind_steps(nb::module_& module) {
  module.def("measure", ops::measure)
      .def("check", ops::check)
      .def("update", ops::update)
      .def("truth_of", ops::truth_of)
      .def("cond",
           [](Value condition, const Graph& chosen, const Graph& otherwise,
              std::vector<Value> operands) {
             return ops::cond(condition, as_body(chosen), as_body(otherwise), std::move(operands));
           })
      .def("while_loop", [](const Graph& test, const Graph& body, std::vector<Value> operands) {
        return ops::while_loop(as_body(test), as_body(body), std::move(operands));
      });
}

void bind_partitioning(nb::module_& module) {
  nb::class_<Origin>(module, "Origin")
      .def(nb::init<std::string, std::string, std::string, std::string>())
      .def_ro("op", &Origin::op)
      .def_ro("name", &Origin::name)
      .def_ro("scope", &Origin::scope)
      .def_ro("location", &Origin::location);
  module.attr("REFUSED_BY_USER") = ir::kRefusedByUser;
  module.def("refuse_subgraphs",
             [](const Graph& graph, int min_ops,
                const std::function<bool(const std::vector<Origin>&)>& accepts) {
               return ir::refuse_subgraphs(ir::remove_dead_code(graph), min_ops, accepts);
             });
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_enums(module);
  bind_sizes(module);
  bind_graph_class(module);
  bind_steps(module);
  bind_partitioning(module);
}

}  // namespace tilestitch::python
