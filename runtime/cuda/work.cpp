#include "runtime/cuda/work.h"

#include <limits>

#include "base/check.h"

namespace tilestitch::cuda {

std::string function_name(std::size_t position) {
  return fmt::format("tilestitch_pass{}", position);
}

Work<std::int64_t> evaluate(const Work<Sym>& work, const Bindings& sizes) {
  const auto of = [&](const Sym& size) { return size.evaluate(sizes); };
  Work<std::int64_t> sized{.can_fault = work.can_fault};
  for (const auto& [batch, rows, columns, depth, matrices, rounds] : work.products) {
    sized.products.push_back({of(batch), of(rows), of(columns), of(depth), {}, rounds});
    for (const auto& [buffer, dtype, is_row_major, offset, line_stride, batch_stride] : matrices) {
      sized.products.back().matrices.push_back(
          {buffer, dtype, is_row_major, of(offset), of(line_stride), of(batch_stride)});
    }
  }
  for (const auto& [blocks, threads, shared_bytes] : work.grids) {
    if (of(blocks) > std::numeric_limits<std::int32_t>::max())
      fail("a kernel needs {} blocks, which is more than a GPU can launch", of(blocks));
    sized.grids.push_back({of(blocks), threads, shared_bytes});
  }
  for (const auto& [buffer, offset, axes, box_lines] : work.tensor_maps) {
    sized.tensor_maps.push_back({buffer, of(offset), {}, box_lines});
    for (const auto& [extent, stride] : axes)
      sized.tensor_maps.back().axes.push_back({of(extent), of(stride)});
  }
  return sized;
}

}  // namespace tilestitch::cuda
