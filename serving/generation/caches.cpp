#include "serving/generation/caches.h"

#include <sys/mman.h>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "runtime/backend.h"
#include "runtime/memory.h"
#include "runtime/strided.h"
#include "serving/generation/format.h"

namespace tilestitch::generation {

ir::Graph with_caches_held_as(const ir::Graph& graph,
                              const std::function<ir::Type(ir::Value)>& held_as) {
  ir::Rewriter rewriter(graph);
  ir::Graph& target = rewriter.target();
  std::map<int, ir::Value> held;  // By the id of a cache, or of a scatter into one.
  const auto hold = [&](ir::Value old, ir::Value image) {
    held[old.id()] = image;
    if (image.shape() != old.shape())
      image = ops::slice(image, kSlotsAxis, 0, old.size(kSlotsAxis));
    rewriter.replace(old, ops::cast(image, old.dtype()));
  };
  for (const auto& node : graph.nodes()) {
    target.origin = node->origin;
    std::vector<ir::Value> operands = rewriter[node->operands];
    const bool writes = (node->op == ir::Op::scatter || node->op == ir::Op::update) &&
                        held.contains(node->operands[0].id());
    if (node->op == ir::Op::input && is_cache(node->value())) {
      const ir::Type type = held_as(node->value());
      ir::Attributes attributes = node->attributes;
      attributes["strides"] = contiguous_strides(type.shape);
      hold(node->value(), target.add(node->op, {}, attributes, type));
    } else if (!writes) {
      rewriter.clone(*node, std::move(operands));
    } else if (node->op == ir::Op::scatter) {
      operands[0] = held.at(node->operands[0].id());
      operands[1] = ops::cast(operands[1], operands[0].dtype());
      hold(node->value(), target.add(node->op, operands, node->attributes));
    } else if (held.contains(node->operands[1].id())) {
      rewriter.clone(*node, {held.at(node->operands[0].id()), held.at(node->operands[1].id())});
    } else {
      fail("the cache '{}' is written by something other than a scatter",
           name_of(node->operands[0]));
    }
  }
  return rewriter.finish();
}

ir::Graph with_caches_for(Precision precision, ir::Graph graph) {
  const auto is_wide = [](ir::Value it) { return is_cache(it) && it.dtype() == DType::f32; };
  if (precision < Precision::bf16 || std::ranges::none_of(graph.inputs(), is_wide)) return graph;
  return with_caches_held_as(graph, [&](ir::Value it) {
    return ir::Type{is_wide(it) ? DType::bf16 : it.dtype(), it.shape()};
  });
}

Tensor untouched_zeros(const Sizes& shape, DType dtype, Device device) {
  const std::size_t bytes = element_count(to_shape(shape)).evaluate({}) * size_of(dtype);
  if (!is_host(device) || bytes == 0) {
    Tensor zeros = Tensor::empty(shape, dtype, device);
    fill_bytes(zeros, 0);
    return zeros;
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail<OutOfMemory>("out of memory: cannot allocate {} bytes", bytes);
  return Tensor::borrow(memory, dtype, shape, {},
                        std::shared_ptr<void>(memory, [bytes](void* it) { munmap(it, bytes); }));
}

Tensor rows_of(const Tensor& tensor, std::int64_t first, std::int64_t count) {
  Sizes shape = tensor.shape();
  shape[0] = count;
  char* start =
      static_cast<char*>(tensor.raw_data()) + first * tensor.strides()[0] * size_of(tensor.dtype());
  return Tensor::borrow(start, tensor.dtype(), std::move(shape), tensor.strides(), tensor.owner(),
                        tensor.device());
}

}  // namespace tilestitch::generation
