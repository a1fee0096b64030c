#include "codegen/emit_cpu.h"

#include <algorithm>

#include "base/check.h"
#include "codegen/cpu_stages.h"
#include "runtime/linker.h"
#include "runtime/memory.h"
#include "runtime/plan.h"

namespace tilestitch::codegen {
namespace {

using fusion::Anchor;
using fusion::extents_of;
using Role = Kernel::Buffer::Role;

/// The multiply-adds that make it worth a thread's while to claim a task.
constexpr std::int64_t kWorkPerClaim = 200'000;

/// A bit for each height of register tile that `total` rows, taken `block` at a time, can leave
/// over. If that is not known, the powers of two add up to any.
int remainders(const Sym& total, std::int64_t block, int tile_rows) {
  if (!total.is_constant()) {
    int heights = 0;
    for (int height = 1; height < tile_rows; height *= 2) heights |= 1 << height;
    return heights;
  }
  const std::int64_t of_full_block = total.constant() >= block ? block % tile_rows : 0;
  return (1 << of_full_block | 1 << total.constant() % block % tile_rows) & ~1;
}

class Emitter {
 public:
  Emitter(const Kernel& kernel, const Target& target)
      : kernel_(kernel), lanes_(lanes_of(kernel, target)) {}

  CpuSource run(const Config& config) {
    out_.line("// {}", summary_of(kernel_));
    out_.line("// {}", to_string(config));
    std::visit([&](const auto& tiling) { write_kernel(tiling); }, config);
    out_.close_to(0);
    out_.line("");
    out_.line("}}  // namespace ts");
    return {out_.text(), division_};
  }

 private:
  void open_function(std::string_view header, std::int64_t local_copies = 0) {
    out_.line("#define TS_LANES {}", lanes_);
    out_.line("#include \"kernels/cpu/{}.h\"\n\nnamespace ts {{\n", header);
    out_.open(fmt::format(
        "extern \"C\" void {}(void* const* buffers, const i64* sizes, i64 first, i64 last,\n"
        "                                  char* scratch, Fault* fault)",
        kKernelSymbol));
    for (int i = 0; i < kernel_.size_parameters; ++i) {
      out_.line("const i64 {} = sizes[{}];", size_parameter(i), i);
    }
    for (int i = 0; i < std::ssize(kernel_.buffers); ++i) {
      const auto& [role, dtype, elements] = kernel_.buffers[i];
      if (role != Role::local) {
        out_.line("auto* {} = static_cast<{}{}*>(buffers[{}]);", buffer_name(kernel_, i),
                  role == Role::input ? "const " : "", dtype, i);
        continue;
      }
      out_.line("auto* {} = reinterpret_cast<{}*>(scratch + {});", buffer_name(kernel_, i), dtype,
                index_text(division_.scratch_bytes));
      const Sym bytes = elements * local_copies * bytes_of(dtype);
      division_.scratch_bytes += ceil_div(bytes, kAlignment) * kAlignment;
    }
  }

  /// Opens the loop over tasks: `parts` of them for each point of `loops`.
  void open_tasks(Shape loops, const Sym& parts, const Sym& grain) {
    loops.push_back(Sym::index("part", parts));
    division_.tasks = element_count(extents_of(loops));
    division_.grain = grain;
    out_.open("for (i64 task = first; task < last; ++task)");
    define_loop_variables(out_, loops, Sym::index("task", division_.tasks));
  }

  Shape outer_loops_but(std::int64_t last) const {
    return {kernel_.outer.begin(), kernel_.outer.end() - last};
  }

  void write_kernel(const LoopConfig& config) {
    open_function(can_run_across_rows(kernel_) ? "loops" : "sort", config.across_rows ? lanes_ : 1);
    StageWriter stages(out_, kernel_, config, lanes_);
    Sym row_elements = 1;
    for (const fusion::Stage& stage : kernel_.stages) {
      row_elements = max(row_elements, element_count(extents_of(stage.loops)));
    }
    if (!config.across_rows) {
      open_tasks(kernel_.outer, 1, ceil_div(config.chunk, row_elements));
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

  void write_kernel(const MatmulConfig& config) {
    const Anchor& product = anchor();
    const std::int64_t width = std::int64_t{config.tile_vectors} * lanes_;
    const bool is_packed = product.op == ir::Op::packed_matmul;
    const Sym work = min(rows(), config.block_rows) * config.block_columns * product.depth;
    open_function("matmul");
    open_tasks(outer_loops_but(2),
               ceil_div(rows(), config.block_rows) * ceil_div(columns(), config.block_columns),
               ceil_div(kWorkPerClaim, max(work, 1)));
    division_.scratch_bytes = bytes_of(product.dtype) * (config.block_rows * config.block_columns +
                                                         config.block_depth * width);
    out_.line("using Shape = Registers<{}, {}, {:#b}>;", config.tile_rows, config.tile_vectors,
              remainders(rows(), config.block_rows, config.tile_rows));
    out_.line("const Blocks blocks{{.rows = {}, .columns = {}, .depth = {}}};", config.block_rows,
              config.block_columns, config.block_depth);
    write_problem("Product", {"a", "b"},
                  {{"rows", rows()}, {"columns", columns()}, {"depth", product.depth}});
    out_.close();
    write_epilogue(fmt::format("matmul<Shape, {}>(problem, blocks",
                               is_packed ? product.operands[1].row_stride : Sym(0)));
  }

  void write_kernel(const AttentionConfig& config) {
    const Anchor& attention = anchor();
    const std::int64_t width = std::int64_t{config.tile_vectors} * lanes_;
    const Sym work = attention.keys * (attention.depth + columns()) * width;
    const Sym value_width = columns() - (attention.lse ? 1 : 0);
    open_function("attention");
    open_tasks(outer_loops_but(2), ceil_div(rows(), width), ceil_div(kWorkPerClaim, max(work, 1)));
    division_.scratch_bytes = (attention.depth + config.block_keys + 2 * columns() + lanes_) *
                              width * bytes_of(attention.dtype);
    const Sym visible_keys = attention.causal ? Sym::symbol("any") : attention.keys;
    out_.line("using Shape = AttentionRegisters<{}, {}, {:#b}, {:#b}>;", config.tile_rows,
              config.tile_vectors, remainders(visible_keys, config.block_keys, config.tile_rows),
              remainders(value_width, config.tile_rows, config.tile_rows));
    write_problem("Attention", {"query", "key", "value", "mask"},
                  {{"queries", rows()},
                   {"value_width", value_width},
                   {"key_width", attention.depth},
                   {"keys", attention.keys}});
    out_.line(".scale = {}[0],", literal_text(attention.scale, attention.dtype));
    out_.close();
    write_epilogue(fmt::format("attention<Shape, {}, {}, {}>(problem, {}",
                               attention.operands.size() == 4, attention.causal, attention.lse,
                               config.block_keys));
  }

  /// Leaves the initialiser open for further fields.
  void write_problem(std::string_view type, const std::vector<std::string_view>& matrices,
                     const std::vector<std::pair<std::string_view, Sym>>& sizes) {
    out_.open(fmt::format("const {}<{}> problem", type, anchor().dtype), "};");
    auto name = matrices.begin();
    for (const Anchor::Matrix& matrix : anchor().operands) {
      out_.line(".{} = {{&{}[{}], {}, {}}},", *name++, buffer_name(kernel_, matrix.buffer),
                index_text(matrix.offset), index_text(matrix.row_stride),
                index_text(matrix.column_stride));
    }
    for (const auto& [field, size] : sizes) out_.line(".{} = {},", field, index_text(size));
  }

  void write_epilogue(std::string_view call) {
    out_.open(
        fmt::format("{0}, part, reinterpret_cast<{1}*>(scratch), [&](Tile<{1}> tile) TS_LAMBDA",
                    call, anchor().dtype),
        "});");
    out_.open(fmt::format("for (i64 {0} = tile.first_row; {0} < tile.last_row; ++{0})",
                          variable_name(kernel_.outer.end()[-2])));
    StageWriter(out_, kernel_, {}, lanes_).write_rows("tile.first_column", "tile.last_column");
  }

  const Anchor& anchor() const {
    if (!kernel_.anchor) internal_error("the config is for a kernel with an anchor");
    return *kernel_.anchor;
  }
  const Sym& rows() const { return kernel_.outer.end()[-2].extent(); }
  const Sym& columns() const { return kernel_.outer.back().extent(); }

  const Kernel& kernel_;
  int lanes_;
  Writer out_;
  Division<Sym> division_;
};

}  // namespace

int lanes_of(const Kernel& kernel, const Target& target) {
  return target.lanes(bytes_of(kernel.anchor ? kernel.anchor->dtype : DType::f32));
}

bool can_run_along_rows(const Kernel& kernel) {
  const auto scans = [](const Instruction& it) { return it.kind == Instruction::Kind::running; };
  return std::ranges::none_of(kernel.instructions, scans) &&
         std::ranges::any_of(kernel.stages, [](const auto& stage) { return !stage.loops.empty(); });
}

bool can_run_across_rows(const Kernel& kernel) {
  return std::ranges::count(kernel.instructions, Instruction::Kind::sort, &Instruction::kind) == 0;
}

CpuSource emit_cpu(const Kernel& kernel, const Config& config, const Target& target) {
  return Emitter(kernel, target).run(config);
}

}  // namespace tilestitch::codegen
