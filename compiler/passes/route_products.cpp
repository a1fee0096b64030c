#include "compiler/passes/route_products.h"

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/routed.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "runtime/backend.h"
#include "runtime/engine.h"

namespace tilestitch::ir {
namespace {

std::optional<Routing> routing_through(Value matrices, int operand) {
  // A smaller matrix takes less time to fetch than its row takes to sort.
  constexpr std::int64_t kFewestElements = 512;
  const Value gather = ops::under_casts(matrices);
  if (gather.op() != Op::gather) return std::nullopt;
  const std::vector<Value>& operands = gather.node->operands;
  const Shape& table = operands[0].shape();
  if (table.size() != 3 || !is_float(gather.dtype()) || !element_count(table).is_constant() ||
      table[0].constant() < 2 || table[1].constant() * table[2].constant() < kFewestElements)
    return std::nullopt;

  Shape index = index_variables("r", matrices.shape());
  const Sym depth = index.end()[operand == 1 ? -2 : -1];
  const Sym column = index.end()[operand == 1 ? -1 : -2];
  if (depth == 0 || column == 0) return std::nullopt;
  for (; matrices != gather; matrices = matrices.node->operands[0]) {
    if (matrices.op() != Op::cast) index = operand_index(*matrices.node, index);
  }
  const auto place_in = [&](Value indices) {
    const Value base = base_of(indices);
    return recombine(offset_in(base, contiguous_strides(base.shape()), indices, index));
  };
  const auto walks = [&](int axis, const Sym& variable) {
    return base_of(operands[1 + axis]).op() == Op::iota &&
           place_in(operands[1 + axis]) == variable && variable.extent() == table[axis];
  };
  const Sym route = place_in(operands[1]);
  const bool has_depth_last = walks(1, column) && walks(2, depth);
  if (route.depends_on(depth) || route.depends_on(column) ||
      !(has_depth_last || (walks(1, depth) && walks(2, column))))
    return std::nullopt;
  return Routing{operand, gather, has_depth_last};
}

/// Applies to `other` the views that lead from under_casts(value) to the value.
Value with_views_of(Value value, Value other) {
  if (value == ops::under_casts(value)) return other;
  const Node& node = *value.node;
  other = with_views_of(node.operands[0], other);
  if (node.op == Op::cast) return other;
  return other.graph().add(node.op, {other}, node.attributes, {other.dtype(), value.shape()});
}

/// Likewise for the casts.
Value with_casts_of(Value value, Value other) {
  value = base_of(value);
  if (value == ops::under_casts(value)) return other;
  return ops::cast(with_casts_of(value.node->operands[0], other), value.dtype());
}

/// The 16-bit floats that it shows, if it was widened from such.
Value unwidened(Value value) {
  if (widens(value) && is_half(value.node->operands[0].dtype())) return value.node->operands[0];
  if (value.node->family() != Family::view) return value;
  const Value below = unwidened(value.node->operands[0]);
  return value.graph().add(value.op(), {below}, value.node->attributes,
                           {below.dtype(), value.shape()});
}

/// For each matrix of the product's batch, its place in the table, as [..., 1].
Value checked_routes(Value matrices, const Routing& routing) {
  Graph& graph = matrices.graph();
  const Node& gather = *ops::under_casts(matrices).node;
  const Value given =
      ops::slice(ops::slice(with_views_of(matrices, gather.operands[1]), -1, 0, 1), -2, 0, 1);
  const Shape shape = take(given.shape(), all_axes(given.rank() - 1));
  const OriginRef origin = std::exchange(graph.origin, gather.origin);
  const Value routes = ops::index(ops::iota(graph, {routing.count()}, 0),
                                  {ops::reshape(given, shape)}, gather.has("wrap"));
  graph.origin = origin;
  return routes;
}

class Router {
 public:
  Router(const Graph& graph, const PassOptions& options, const Target& target)
      : options_(options), target_(target), known_(find_binding_times(graph)) {}

  std::optional<Value> operator()(const Node& node, const std::vector<Value>& operands) const {
    const auto routing = routing_of(node);
    if (!routing || known_[node.first_id] != BindingTime::at_call) return std::nullopt;
    const auto turned = [&](Value it) {
      return routing->operand == 1 ? it : ops::transpose(it, -1, -2);
    };
    const Value chosen = operands[routing->operand];
    const Form form = form_of(*routing, node.type().dtype);
    if (!backend_of(target_).passes.packs_floats && form != Form::quantized)
      return unrouted(node, operands, *routing, form);
    const Value table = with_casts_of(chosen, ops::under_casts(chosen).node->operands[0]);
    const Value matrices = routing->has_depth_last ? ops::transpose(table, 1, 2) : table;
    const Value x = turned(operands[1 - routing->operand]);
    const Value routes = checked_routes(chosen, *routing);

    // So few rows seldom share a matrix, and do better with the kernels for one row.
    const Sym few = max(floor_div(routing->count(), 4), 2);
    if (x.size(-2) == 1 && !provably_at_most(element_count(routes.shape()), few))
      return ops::reshape(by_runs(x, matrices, routes, form, *routing), node.type().shape);
    if (x.size(-2) == 1 && form == Form::in_place && routing->has_depth_last) {
      // It becomes sums along the matrices' memory, where a product would transpose them first.
      const Value sums = x.graph().add(
          Op::matmul, {ops::transpose(turned(chosen), -1, -2), ops::transpose(x, -1, -2)});
      return ops::reshape(sums, node.type().shape);
    }
    const Shape rows = take(x.shape(), all_axes(x.rank() - 1));
    return turned(multiply(x, matrices, ops::expand(routes, rows), form));
  }

 private:
  /// What the table becomes.
  enum class Form : std::uint8_t { in_place, packed, quantized };

  Form form_of(const Routing& routing, DType dtype) const {
    if (known_[routing.table().id()] != BindingTime::with_weights) return Form::in_place;
    if ((quantizes(options_.precision) || ops::is_stored_quantized(routing.table())) &&
        dtype == DType::f32 && int8_engine(target_) != nullptr &&
        ops::quantizing_pays(routing.depth(), routing.columns()))
      return Form::quantized;
    return options_.freezes ? Form::packed : Form::in_place;
  }

  /// A GPU routes only integers. Otherwise each row looks up its matrix, in a table that may be
  /// halved.
  std::optional<Value> unrouted(const Node& node, std::vector<Value> operands,
                                const Routing& routing, Form form) const {
    Value& chosen = operands[routing.operand];
    const Node& gather = *base_of(chosen).node;
    if (options_.precision < Precision::bf16 || form != Form::packed || gather.op != Op::gather ||
        chosen.dtype() != DType::f32)
      return std::nullopt;
    std::vector<Value> halved = gather.operands;
    halved[0] = ops::cast(halved[0], DType::bf16);
    Graph& graph = chosen.graph();
    chosen = with_views_of(chosen, ops::widen(graph.add(Op::gather, halved, gather.attributes)));
    return graph.add(Op::matmul, operands, node.attributes);
  }

  /// A batch of single rows as one product, in which those that share a matrix are neighbours.
  Value by_runs(Value x, Value matrices, Value routes, Form form, const Routing& routing) const {
    const Sym rows = element_count(routes.shape());
    x = ops::reshape(x, {rows, x.size(-1)});
    routes = ops::reshape(routes, {rows});
    if (routing.gather.node->has("sorted")) return multiply(x, matrices, routes, form);
    const Value order = ops::sort_order(routes, 0, false, rows);
    const Value back = ops::scatter(order, 0, order, ops::iota(x.graph(), {rows}, 0), std::nullopt);
    const Value product =
        multiply(ops::index(x, {order}, false), matrices, ops::index(routes, {order}, false), form);
    return ops::index(product, {back}, false);
  }

  Value multiply(Value x, Value matrices, Value routes, Form form) const {
    if (form == Form::quantized) return in_integers(ops::widen(x), ops::widen(matrices), routes);
    const bool may_round = options_.precision >= Precision::bf16;
    matrices = unwidened(matrices);
    // A table that is not frozen would be rounded whole at each call.
    if (may_round && form == Form::packed && matrices.dtype() == DType::f32)
      matrices = ops::cast(matrices, DType::bf16);

    const auto suits = [&](const Engine* engine) {
      return engine != nullptr && x.size(-2) != 1 && mod(x.size(-1), engine->terms) == 0;
    };
    const DType dtype = matrices.dtype();
    const DType source = ops::under_casts(x).dtype();
    const bool narrows = is_half(dtype) && suits(faster_than_f32(target_, dtype)) &&
                         (source == dtype || (may_round && dtype == DType::bf16));
    x = narrows ? ops::cast(x, dtype) : ops::widen(x);
    if (form == Form::in_place) return ops::routed_matmul(x, matrices, routes);
    const Engine* const splitter =
        dtype == DType::f32 ? float_engine(target_, options_.precision) : nullptr;
    return ops::packed_routed_matmul(x, matrices, routes, target_,
                                     suits(splitter) ? splitter->parts : 1);
  }

  Value in_integers(Value x, Value matrices, Value routes) const {
    const Sym& count = matrices.size(0);
    const Sym& depth = matrices.size(1);
    const Shape& rows = routes.shape();
    const auto [integers, scales] =
        ops::quantize(ops::reshape(x, {element_count(rows), depth}), int8_engine(target_)->left);
    const ops::Quantized weights =
        ops::weights_as_integers(ops::reshape(ops::transpose(matrices, 1, 2), {-1, depth}),
                                 options_.precision, count.constant());
    const Value left = ops::reshape(integers, concatenated(rows, {integers.size(1)}));
    return ops::quantized_routed_matmul(left, weights, count, routes, target_) *
           ops::reshape(scales, concatenated(rows, {1}));
  }

  PassOptions options_;
  const Target& target_;
  std::vector<BindingTime> known_;
};

}  // namespace

std::optional<Routing> routing_of(const Node& product) {
  if (product.op != Op::matmul || !product.attributes.empty()) return std::nullopt;
  const auto on_the_right = routing_through(product.operands[1], 1);
  return on_the_right ? on_the_right : routing_through(product.operands[0], 0);
}

Graph route_products(const Graph& graph, const PassOptions& options, const Target& target) {
  return remove_dead_code(rewrite(graph, Router(graph, options, target)));
}

}  // namespace tilestitch::ir
