// Kernels without an anchor.
#include <algorithm>

#include "codegen/cpu/function_writer.h"
#include "codegen/cpu/stage_writer.h"
#include "codegen/transposition.h"
#include "compiler/fusion/interleave.h"

namespace tilestitch::codegen {
namespace {

using Role = Kernel::Buffer::Role;

class LoopWriter : public FunctionWriter {
 public:
  using FunctionWriter::FunctionWriter;

  void write_plain(const LoopConfig& config) {
    open_function(can_run_across_rows(kernel_) ? "loops" : "sort", config.across_rows ? lanes_ : 1);
    StageWriter stages(out_, kernel_, config, lanes_);
    Sym row_elements = 1;
    for (const fusion::Stage& stage : kernel_.stages) {
      row_elements = max(row_elements, element_count(fusion::extents_of(stage.loops)));
    }
    if (!config.across_rows) {
      open_tasks(kernel_.outer, 1, ceil_div(config.chunk, row_elements * config.streams));
      stages.write_row();
      return;
    }
    const Sym& rows = kernel_.outer.back().extent();
    const Sym block = ceil_div(config.chunk, row_elements * lanes_) * lanes_;
    open_tasks(outer_loops_but(1), ceil_div(rows, block),
               ceil_div(config.chunk, max(min(rows, block), 1) * row_elements));
    out_.line("const i64 block = {};", index_text(block));
    stages.write_rows("part * block", fmt::format("index::min<i64, i64>(part * block + block, {})",
                                                  index_text(rows)));
  }

  void write_transposing(const LoopConfig& config) {
    const auto [down, loads] = find_transposition(kernel_);
    const std::int64_t height = round_up(config.strip, lanes_);
    const std::int64_t width = round_up(config.chunk / height, lanes_);
    Shape others = outer_loops_but(1);
    std::erase(others, down);
    others.push_back(Sym::index("strip", ceil_div(down.extent(), height)));
    open_function("tile");
    open_tasks(others, ceil_div(columns(), width), ceil_div(width, max(min(columns(), width), 1)));
    out_.line("const i64 top = strip * {};", height);
    out_.line("const i64 left = part * {};", width);
    out_.line("const i64 height = index::min<i64, i64>({}, {} - top);", height,
              index_text(down.extent()));
    out_.line("const i64 width = index::min<i64, i64>({}, {} - left);", width,
              index_text(columns()));
    const Sym& across = kernel_.outer.back();
    const Sym top = Sym::index("top", down.extent());
    const Sym left = Sym::index("left", columns());
    Kernel staged = kernel_;
    for (const int id : loads) {
      Instruction& it = staged.instructions[id];
      const Sym corner = it.index.substitute({{down.name(), top}, {across.name(), left}});
      const std::string source = buffer_name(kernel_, it.buffer);
      it.buffer = static_cast<int>(staged.buffers.size());
      staged.buffers.push_back({Role::staged, it.dtype, height * width});
      out_.line("const auto* {} = transposed(&{}[{}], {}, height, width, scratch + {}, {});",
                buffer_name(staged, it.buffer), source, index_text(corner),
                index_text(it.index.stride_along(across).value_or(0)),
                index_text(division_.scratch_bytes), width);
      it.index = (down - top) * width + across - left;
      division_.scratch_bytes += height * width * bytes_of(it.dtype);
    }
    out_.open(fmt::format("for (i64 {0} = top; {0} < top + height; ++{0})", variable_name(down)));
    StageWriter(out_, staged, config, lanes_).write_rows("left", "left + width");
  }
};

}  // namespace

bool can_run_along_rows(const Kernel& kernel) {
  // In another order, a running product could overflow where it should not.
  const auto multiplies = [](const Instruction& it) {
    return it.kind == Instruction::Kind::running && it.op == ir::Op::mul;
  };
  return std::ranges::none_of(kernel.instructions, multiplies) && has_inner_loops(kernel);
}

bool can_run_across_rows(const Kernel& kernel) {
  return std::ranges::count(kernel.instructions, Instruction::Kind::sort, &Instruction::kind) == 0;
}

Source emit_loops(const Kernel& kernel, const LoopConfig& config, int lanes) {
  const Kernel rows = config.streams == 1 ? kernel : interleave_rows(kernel, config.streams);
  LoopWriter writer(rows, config, lanes * config.unroll);
  config.strip > 0 ? writer.write_transposing(config) : writer.write_plain(config);
  return writer.finish();
}

}  // namespace tilestitch::codegen
