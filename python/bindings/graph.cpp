#include "compiler/ir/graph.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "compiler/ir/text.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/ops/windows.h"
#include "python/bindings/bindings.h"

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

void bind_graph_class(nb::module_& module) {
  nb::class_<ir::Type>(module, "Type")
      .def(nb::init<DType, Shape, bool>(), "dtype"_a, "shape"_a, "opaque"_a = false)
      .def_prop_ro("shape", [](const ir::Type& type) { return type.shape; })
      .def_ro("opaque", &ir::Type::opaque)
      .def("same_as", [](const ir::Type& a, const ir::Type& b) { return a == b; })
      .def("__repr__", [](const ir::Type& type) { return to_string(type); });

  // A Value does not keep its graph alive: the importer, which alone has both, does.
  nb::class_<Value>(module, "Value")
      .def_prop_ro("type", [](Value x) { return x.type(); })
      .def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("shape", [](Value x) { return x.shape(); })
      .def_prop_ro("rank", &Value::rank)
      .def("__neg__", [](Value x) { return -x; })
      .def("__add__", [](Value a, Value b) { return a + b; })
      .def("__sub__", [](Value a, Value b) { return a - b; })
      .def("__mul__", [](Value a, Value b) { return a * b; })
      .def("__truediv__", [](Value a, Value b) { return a / b; });

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("symbol",
           [](Graph& graph, const std::string& name, std::int64_t typical) {
             graph.symbols[name] = typical;
             return Sym::symbol(name);
           })
      .def("input", ops::input)
      .def("literal", ops::literal)
      .def("size_value", ops::size_value)
      .def("iota", ops::iota)
      .def("external", ops::external)
      .def("add_output", [](Graph& graph, Value value) { graph.outputs.push_back(value); })
      .def("__str__", [](const Graph& graph) { return to_string(graph); });
}

void bind_operators(nb::module_& module) {
  nb::class_<ops::Sliding>(module, "Sliding").def(nb::init<Axes, Axes, Axes, Shape>());
  module.def("copy", ops::copy)
      .def("reshape", ops::reshape)
      .def("permute", ops::permute)
      .def("transpose", ops::transpose)
      .def("expand", ops::expand)
      .def("narrow", ops::slice)
      .def("flip", ops::flip)
      .def("strided", ops::strided)
      .def("concat", ops::concat)
      .def("pad", ops::pad)
      .def("cast", ops::cast)
      .def("widen", ops::widen)
      .def("elementwise", ops::elementwise)
      .def("where", ops::where)
      .def("floor_divide", ops::floor_divide)
      .def("remainder", ops::remainder)
      .def("power", ops::power)
      .def("rsqrt", ops::rsqrt)
      .def("reduce", ops::reduce)
      .def("mean", ops::mean)
      .def("variance", ops::variance)
      .def("position_of", ops::position_of)
      .def("scan", ops::scan)
      .def("index", ops::index)
      .def("index_put", ops::index_put, "x"_a, "subscripts"_a, "updates"_a, "combine"_a.none(),
           "wrap"_a)
      .def("gather", ops::gather)
      .def("scatter", ops::scatter, "x"_a, "axis"_a, "indices"_a, "updates"_a, "combine"_a.none())
      .def("matmul", ops::matmul)
      .def("attention", ops::attention, "query"_a, "key"_a, "value"_a, "mask"_a.none(), "causal"_a,
           "scale"_a.none())
      .def("convolution", ops::convolution, "x"_a, "weight"_a, "bias"_a.none(), "sliding"_a,
           "groups"_a)
      .def("max_pool", ops::max_pool)
      .def("average_pool", ops::average_pool, "x"_a, "window"_a, "sliding"_a, "count_padding"_a,
           "divisor"_a.none())
      .def("relu", ops::relu)
      .def("sigmoid", ops::sigmoid)
      .def("silu", ops::silu)
      .def("gelu", ops::gelu)
      .def("softplus", ops::softplus)
      .def("softmax", ops::softmax)
      .def("log_softmax", ops::log_softmax)
      .def(
          "layer_norm",
          [](Value x, std::int64_t axes, std::optional<Value> weight, std::optional<Value> bias,
             double epsilon) {
            const auto [output, mean, scale] = ops::layer_norm(x, axes, weight, bias, epsilon);
            return std::tuple(output, mean, scale);
          },
          "x"_a, "axes"_a, "weight"_a.none(), "bias"_a.none(), "epsilon"_a);
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_enums(module);
  bind_sizes(module);
  bind_graph_class(module);
  bind_operators(module);
}

}  // namespace tilestitch::python
