#include "serving/quantize/model.h"

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/channels_last.h"
#include "compiler/ops/quantized.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantize.h"
#include "compiler/passes/route_products.h"
#include "serving/loaded_program.h"
#include "serving/program_file.h"

namespace tilestitch::quantization {
namespace {

/// A convolution with its channels last, as one product.
const Node& as_product(const Node& convolution, Value x, Value filters) {
  Axes order = all_axes(x.rank(), {1});
  order.push_back(1);
  return *base_of(ops::channels_last_convolution(convolution, ops::permute(x, order), filters,
                                                 ops::Filters::reordered, find_target("host")))
              .node;
}

bool is_worth_quantizing(const Node& convolution) {
  if (convolution.get<Sym>("groups") != 1 || convolution.type().dtype != DType::f32) return false;
  ir::Graph scratch;
  scratch.adopt_symbols(*convolution.graph);
  const Node& product = as_product(convolution, ops::input_for(scratch, convolution.operands[0]),
                                   ops::input_for(scratch, convolution.operands[1]));
  return ops::quantizing_pays(convolution) ||
         ir::quantizing_product_pays(product.operands[0], product.operands[1]);
}

std::optional<int> operand_with_weights(const Node& node,
                                        const std::vector<ir::BindingTime>& known) {
  if (node.op != Op::convolution) return ir::operand_to_quantize(node, known);
  const bool is_bound = known[node.operands[0].id()] == ir::BindingTime::at_call &&
                        known[node.operands[1].id()] == ir::BindingTime::with_weights;
  return is_bound && is_worth_quantizing(node) ? std::optional(1) : std::nullopt;
}

std::optional<Arrangement> arrangement_of_filters(const Node& convolution, Value input) {
  const Shape& shape = convolution.operands[1].shape();
  const Shape index = index_variables("f", shape);
  const Sym offset =
      ir::offset_in(input, contiguous_strides(input.shape()), convolution.operands[1], index);
  if (element_count(shape) != element_count(input.shape()) ||
      recombine(offset) != flatten_index(index, shape))
    return std::nullopt;
  const Shape window(shape.begin() + 2, shape.end());
  const Shape row = ops::quantizing_pays(convolution) ? concatenated(window, {shape[1]})
                                                      : Shape{element_count(window) * shape[1]};
  return Arrangement{shape[1], element_count(window), concatenated({shape[0]}, row)};
}

/// There is none if the node reads only a part of each row, or several matrices.
std::optional<Arrangement> arrangement_for(const Node& node, int operand, Value input) {
  if (node.op == Op::convolution) return arrangement_of_filters(node, input);
  const Value matrices = node.operands[operand];
  const Shape batch = index_variables("b", batch_of(matrices));
  const auto layout = ir::matrix_layout(matrices, batch, input, contiguous_strides(input.shape()));
  if (!layout) return std::nullopt;
  const bool is_right = operand == 1;
  const Sym& depth = matrices.size(is_right ? -2 : -1);
  const Sym& columns = matrices.size(is_right ? -1 : -2);
  const Sym& inner = is_right ? layout->row_stride : layout->column_stride;
  const Sym& apart = is_right ? layout->column_stride : layout->row_stride;
  const Sym count = element_count(input.shape());
  if (!provably_at_most(1, inner) || !layout->offset.is_constant()) return std::nullopt;
  const Sym start = mod(layout->offset, depth * inner);
  const bool has_whole_rows = inner == 1 ? apart == depth && start == 0
                                         : apart == 1 && provably_at_most(start + columns, inner);
  if (!has_whole_rows || mod(count, depth * inner) != 0) return std::nullopt;
  return Arrangement{depth, inner, {floor_div(count, depth), depth}};
}

/// There is none unless the matrices fill the weight, in one of the two orders.
std::optional<Arrangement> arrangement_of_experts(const ir::Routing& routing, Value input) {
  const Value table = routing.table();
  const Sym& depth = routing.depth();
  const Sym& columns = routing.columns();
  if (!ops::quantizing_pays(depth, columns) || input.dtype() == DType::f64 ||
      element_count(table.shape()) != element_count(input.shape()))
    return std::nullopt;
  const Shape index = index_variables("e", table.shape());
  const Sym offset =
      recombine(ir::offset_in(input, contiguous_strides(input.shape()), table, index));
  const Axes turned{0, 2, 1};
  const bool is_in_order = offset == flatten_index(index, table.shape());
  if (!is_in_order && offset != flatten_index(take(index, turned), take(table.shape(), turned)))
    return std::nullopt;
  const Sym inner = is_in_order == routing.has_depth_last ? 1 : columns;
  return Arrangement{depth, inner, {routing.count() * columns, depth}};
}

void find_layers(const ir::Graph& graph, Model& model) {
  const std::vector<ir::BindingTime> known = ir::find_binding_times(graph);
  for (const auto& node : graph.nodes()) {
    const auto routing = ir::routing_of(*node);
    const auto operand = routing ? routing->operand : operand_with_weights(*node, known);
    if (!operand) continue;
    const Value input = ops::under_casts(routing ? routing->table() : node->operands[*operand]);
    if (input.op() != Op::input || role_of(input) != Role::weight || !is_float(input.dtype()))
      continue;
    const std::string name = name_of(input);
    const auto arrangement =
        routing ? arrangement_of_experts(*routing, input) : arrangement_for(*node, *operand, input);
    if (!arrangement || model.state.contains(name)) continue;
    const auto [found, is_new] = model.layer_named.try_emplace(name, model.layers.size());
    if (is_new) model.layers.push_back({name, model.weights.at(name), *arrangement});
    Layer& layer = model.layers[found->second];
    layer.is_table |= node->op == Op::gather;
    if (routing) layer.matrices = routing->count().constant();
    model.uses[node.get()] = {node.get(), *operand, found->second, arrangement == layer.arrangement,
                              routing.has_value()};
  }
}

}  // namespace

Model::Model(const std::filesystem::path& path, const Options& options)
    : state(detail::LoadedProgram(path, options).new_state()) {
  ProgramFile file(path);
  weights = file.weights();
  entries = std::move(file.entries);
  for (auto& [name, graph] : entries) {
    if (contains(graph, [](const Node& it) { return it.op == Op::dequantize; })) {
      fail("'{}' is quantised already; start from the original, or the errors would add up",
           path.string());
    }
    graph = ir::merge_common_subexpressions(ir::simplify(ir::inline_calls(graph)));
    graph = ir::recognize_whole_operators(graph);
    find_layers(graph, *this);
  }
}

std::vector<Use> Model::uses_in(const ir::Graph& graph) const {
  std::vector<Use> found;
  for (const auto& node : graph.nodes()) {
    if (uses.contains(node.get())) found.push_back(uses.at(node.get()));
  }
  return found;
}

Value rows_multiplied(const Use& use, const std::vector<Value>& operands) {
  if (use.node->op == Op::convolution)
    return as_product(*use.node, operands[0], operands[1]).operands[0];
  const Value x = use.operand == 1 ? operands[0] : ops::transpose(operands[1], -1, -2);
  return ops::reshape(x, {element_count(take(x.shape(), all_axes(x.rank() - 1))), x.size(-1)});
}

}  // namespace tilestitch::quantization
