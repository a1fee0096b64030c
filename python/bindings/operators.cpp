#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/random.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/views.h"
#include "compiler/ops/windows.h"
#include "python/bindings/bindings.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilestitch::python {

using ir::Value;

void bind_operators(nb::module_& module) {
  nb::class_<ops::Sliding>(module, "Sliding").def(nb::init<Axes, Axes, Axes, Shape>());
  module.def("copy", ops::copy)
      .def("constrain", ops::constrain)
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
      .def("update_slice", ops::update_slice)
      .def("sort_order", ops::sort_order)
      .def("count_nonzero", ops::count_nonzero)
      .def("nonzero", ops::nonzero)
      .def("masked_scatter", ops::masked_scatter)
      .def("random_key", ops::random_key)
      .def("random_bits", ops::random_bits)
      .def("uniform", ops::uniform)
      .def("normal", ops::normal)
      .def("random_integers", ops::random_integers)
      .def("bernoulli", ops::bernoulli)
      .def("dropout", ops::dropout)
      .def("gradients", ops::gradients)
      .def("alias", ops::alias)
      .def("matmul", ops::matmul)
      .def("attention", ops::attention, "query"_a, "key"_a, "value"_a, "mask"_a.none(), "causal"_a,
           "scale"_a.none())
      .def("attention_with_lse", ops::attention_with_lse, "query"_a, "key"_a, "value"_a,
           "mask"_a.none(), "causal"_a, "scale"_a.none())
      .def("transposed_convolution", ops::transposed_convolution, "x"_a, "weight"_a,
           "bias"_a.none(), "sliding"_a, "groups"_a, "spatial"_a)
      .def("adaptive_max_pool", ops::adaptive_max_pool)
      .def("adaptive_average_pool", ops::adaptive_average_pool)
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

}  // namespace tilestitch::python
