#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "compiler/ops/bits.h"
#include "compiler/ops/convolution_adjoints.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/doubling.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/fourier.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/random.h"
#include "compiler/ops/recurrence.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/routed.h"
#include "compiler/ops/ruled_attention.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/vectorize.h"
#include "compiler/ops/views.h"
#include "compiler/ops/windows.h"
#include "python/bindings/bindings.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilestitch::python {

using ir::Value;

namespace {

void bind_ruled_attention(nb::module_& module) {
  nb::class_<ops::ScoreRule>(module, "ScoreRule")
      .def(nb::init<Value, Value, std::optional<Value>>(), "changed"_a, "visible"_a,
           "slope"_a.none());
  nb::class_<ops::BlockTable>(module, "BlockTable").def(nb::init<Value, Sym, Sym>());
  nb::class_<ops::RuledAttention>(module, "RuledAttention")
      .def(nb::init<Value, Value, Value, double, std::function<ops::ScoreRule(Value)>,
                    std::optional<ops::BlockTable>>(),
           "query"_a, "key"_a, "value"_a, "scale"_a, "rule"_a, "blocks"_a.none())
      .def_rw("gain", &ops::RuledAttention::gain);
  nb::class_<ops::Attended>(module, "Attended")
      .def(nb::init<Value, Value, Value, std::optional<Value>>(), "output"_a, "lse"_a,
           "of_output"_a, "of_lse"_a.none());
  module.def("flex_attention", ops::flex_attention)
      .def("attention_gradients", ops::attention_gradients)
      .def("as_ruled", ops::as_ruled, "query"_a, "key"_a, "value"_a, "mask"_a.none(), "causal"_a,
           "scale"_a.none())
      .def("at_each_point", ops::at_each_point)
      .def("sum_over_points", ops::sum_over_points);
}

}  // namespace

void bind_operators(nb::module_& module) {
  bind_ruled_attention(module);
  nb::class_<ops::Sliding>(module, "Sliding")
      .def(nb::init<Axes, Shape, Shape, Axes>())
      .def("over", &ops::Sliding::over);
  nb::class_<ops::CountedLoop>(module, "CountedLoop")
      .def(nb::init<ir::Graph&, Sym, bool>(), "graph"_a, "count"_a, "is_reversed"_a = false)
      .def_prop_ro("position", &ops::CountedLoop::position)
      .def("read", &ops::CountedLoop::read)
      .def("carry", &ops::CountedLoop::carry)
      .def("stack", &ops::CountedLoop::stack)
      .def("run", &ops::CountedLoop::run);
  nb::class_<ops::Normalized>(module, "Normalized")
      .def_ro("output", &ops::Normalized::output, nb::rv_policy::copy)
      .def_ro("mean", &ops::Normalized::mean, nb::rv_policy::copy)
      .def_ro("inverse_deviation", &ops::Normalized::inverse_deviation, nb::rv_policy::copy);
  nb::class_<ops::Recurrence>(module, "Recurrence")
      .def(nb::new_([](const std::string& cell, bool is_reversed, Value given, Value weights,
                       std::optional<Value> bias, std::optional<Value> projection) {
             return ops::Recurrence{
                 ops::cell_named(cell), is_reversed, given, weights, bias, projection};
           }),
           "cell"_a, "is_reversed"_a, "given"_a, "weights"_a, "bias"_a.none(),
           "projection"_a.none())
      .def("run", ops::recur)
      .def("run_back", ops::recur_back);
  nb::class_<ops::Recurred>(module, "Recurred")
      .def_ro("sequence", &ops::Recurred::sequence, nb::rv_policy::copy)
      .def_ro("states", &ops::Recurred::states, nb::rv_policy::copy)
      .def_ro("tape", &ops::Recurred::tape, nb::rv_policy::copy);
  module.def("element_count", element_count)
      .def("contiguous_strides", contiguous_strides)
      .def("from_start", ops::from_start)
      .def("slice_start", ops::slice_start)
      .def("slice_length", ops::slice_length);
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
      .def("pad_with_edges", ops::pad_with_edges)
      .def("tile", ops::tile)
      .def("cast", ops::cast)
      .def("bit_cast", ops::bit_cast)
      .def("widen", ops::widen)
      .def("elementwise", ops::elementwise)
      .def("where", ops::where)
      .def("floor_divide", ops::floor_divide)
      .def("remainder", ops::remainder)
      .def("power", ops::power)
      .def("rsqrt", ops::rsqrt)
      .def("clamp", ops::clamp, "x"_a, "low"_a.none(), "high"_a.none())
      .def(
          "identity_like",
          [](Value x, ir::Op op) { return ops::like(x, identity_of(op, x.dtype()).value_or(0.0)); })
      .def("log_sum_exp", ops::log_sum_exp)
      .def("reduce", ops::reduce)
      .def("mean", ops::mean)
      .def("variance", ops::variance)
      .def("position_of", ops::position_of)
      .def("scan", ops::scan)
      .def("index", ops::index)
      .def("embedding", [](Value table, Value rows) { return ops::embedding(table, rows); })
      .def("index_put", ops::index_put, "x"_a, "subscripts"_a, "updates"_a, "combine"_a.none(),
           "wrap"_a)
      .def("gather", ops::gather)
      .def("scatter", ops::scatter, "x"_a, "axis"_a, "indices"_a, "updates"_a, "combine"_a.none())
      .def("update_slice", ops::update_slice)
      .def("sort_order", ops::sort_order)
      .def("top_k", ops::top_k)
      .def("search_sorted", ops::search_sorted)
      .def("log_cumulative_sum_exp", ops::log_cumulative_sum_exp)
      .def("order_of_rows", ops::order_of_rows)
      .def("starts_of_runs", ops::starts_of_runs)
      .def("runs_of",
           [](Value order, Value starts, const Sym& count) {
             const auto [firsts, inverse, counts] = ops::runs_of(order, starts, count);
             return std::vector{firsts, inverse, counts};
           })
      .def("fourier_transform", ops::fourier_transform)
      .def("subscripts_at", ops::subscripts_at)
      .def("count_nonzero", ops::count_nonzero)
      .def("nonzero", ops::nonzero)
      .def("masked_scatter", ops::masked_scatter)
      .def("random_key", ops::random_key)
      .def("random_bits", ops::random_bits)
      .def("uniform", ops::uniform)
      .def("normal", ops::normal)
      .def("random_integers", ops::random_integers)
      .def("bernoulli", ops::bernoulli)
      .def("categorical", ops::categorical)
      .def("dropout", ops::dropout)
      .def("gradients", ops::gradients)
      .def("alias", ops::alias)
      .def("matmul", ops::matmul)
      .def("grouped_matmul", ops::grouped_matmul)
      .def("attention", ops::attention, "query"_a, "key"_a, "value"_a, "mask"_a.none(), "causal"_a,
           "scale"_a.none())
      .def("attention_with_lse", ops::attention_with_lse, "query"_a, "key"_a, "value"_a,
           "mask"_a.none(), "causal"_a, "scale"_a.none())
      .def("transposed_convolution", ops::transposed_convolution, "x"_a, "weight"_a,
           "bias"_a.none(), "sliding"_a, "groups"_a)
      .def("image_gradient", ops::image_gradient)
      .def("filter_gradient", ops::filter_gradient)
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
      .def("layer_norm", ops::layer_norm, "x"_a, "axes"_a, "weight"_a.none(), "bias"_a.none(),
           "epsilon"_a)
      .def("batch_norm", ops::batch_norm, "x"_a, "mean"_a, "variance"_a, "weight"_a.none(),
           "bias"_a.none(), "epsilon"_a)
      .def("group_norm", ops::group_norm, "x"_a, "groups"_a, "weight"_a.none(), "bias"_a.none(),
           "epsilon"_a);
}

}  // namespace tilestitch::python
