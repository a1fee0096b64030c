#include "codegen/cuda/row_writer.h"
#include <algorithm>

#include "base/number.h"

namespace tilestitch::codegen::cuda {
namespace {

using fusion::Stage;
using Kind = Instruction::Kind;
using Role = Kernel::Buffer::Role;

/// An f32 sum of more terms than this in each thread would lose digits that eager PyTorch keeps.
constexpr std::int64_t kLongestF32Sum = 64;
constexpr std::int64_t kRegisterBytes = 4;
/// Of one thread's registers, for all of its local buffers.
constexpr std::int64_t kMostRegisterBytes = 32 * kRegisterBytes;
/// So that each row's buffer is aligned for any vector.
constexpr std::int64_t kRowMultiple = 16;
/// Each thread has this much of the shared memory to show a value to the others.
constexpr std::int64_t kPublishedBytes = 8;

Sym points_of(const Stage& stage) { return element_count(fusion::extents_of(stage.loops)); }

int vector_of(const Kernel& kernel, const RowTiling& tiling) {
  int vector = kernel.has(Kind::running) ? 1 : tiling.vector;
  for (const Stage& stage : kernel.stages) {
    if (!stage.loops.empty()) vector = fitting_vector(stage.loops.back().extent(), vector);
  }
  return vector;
}

/// Whether every stage finds each element with the thread that has written it.
bool stays_with_threads(const Kernel& kernel, int buffer) {
  return std::ranges::all_of(kernel.stages, [&](const Stage& stage) {
    return std::ranges::all_of(kernel.needed_by(stage.effects), [&](int id) {
      const Instruction& it = kernel.instructions[id];
      return it.buffer != buffer ||
             (it.kind != Kind::sort && points_of(stage) == kernel.buffers[buffer].elements &&
              !stage.loops.empty() &&
              it.index == flatten_index(stage.loops, fusion::extents_of(stage.loops)));
    });
  });
}

/// For one row. A GPU sorts in less room than a CPU.
Sym room_for(const Kernel& kernel, int buffer) {
  Sym elements = kernel.buffers[buffer].elements;
  for (const Instruction& it : kernel.instructions) {
    if (it.kind == Kind::sort && it.buffer == buffer) elements = 2 * it.extent;
  }
  return ceil_div(elements, kRowMultiple) * kRowMultiple;
}

class RowWriter {
 public:
  RowWriter(ModuleWriter& module, const Kernel& kernel, const RowTiling& tiling,
            const Target& target)
      : module_(module),
        out_(module.out()),
        kernel_(kernel),
        tiling_(tiling),
        vector_(vector_of(kernel, tiling)),
        slots_(tiling.threads / tiling.lanes),
        rows_(element_count(fusion::extents_of(kernel.outer))),
        spaces_(find_spaces(kernel, tiling, target)) {}

  void write(const Target& target) {
    const Sym needed = ceil_div(rows_, slots_);
    // Blocks that take several turns reuse their scratch memory, which then stays in the cache.
    const bool takes_turns = lies_in(MemorySpace::scratch);
    const Sym blocks = takes_turns
                           ? min(needed, target.multiprocessors * kThreadsAtOnce / tiling_.threads)
                           : needed;
    const std::vector<std::string> locals = declare_locals(min(rows_, blocks * slots_));
    module_.open_pass(blocks, tiling_.threads, shared_bytes_);
    out_.line("using Row = Rows<{}, {}, {}>;", tiling_.threads, tiling_.lanes, tiling_.across_rows);
    for (const std::string& local : locals) out_.line("{}", local);
    if (takes_turns) {
      out_.open(fmt::format("for (Index turn = block; turn < {}; turn += gridDim.x)",
                            index_text(needed)));
    }
    out_.line("const Index row = {} * {} + Row::slot();", takes_turns ? "turn" : "block", slots_);
    out_.line("const bool is_live = {};",
              mod(rows_, slots_) == 0 ? "true" : "row < " + index_text(rows_));
    define_loop_variables(out_, kernel_.outer, Sym::index("row", rows_), "Index");
    for (const Stage& stage : kernel_.stages) write_stage(stage);
    if (takes_turns) out_.line("__syncthreads();");
  }

 private:
  bool lies_in(MemorySpace space, int buffer) const {
    return buffer != Instruction::kNone && kernel_.buffers[buffer].role == Role::local &&
           spaces_[buffer] == space;
  }

  bool lies_in(MemorySpace space) const {
    return std::ranges::any_of(kernel_.instructions,
                               [&](const Instruction& it) { return lies_in(space, it.buffer); });
  }

  Sym steps_for(const Sym& points) const { return ceil_div(points, tiling_.lanes * vector_); }

  std::vector<std::string> declare_locals(const Sym& rows_at_once) {
    std::vector<std::string> lines;
    shared_bytes_ = tiling_.threads * kPublishedBytes;
    for (int i = 0; i < std::ssize(kernel_.buffers); ++i) {
      const auto& [role, dtype, elements] = kernel_.buffers[i];
      const std::string name = buffer_name(kernel_, i);
      const Sym room = room_for(kernel_, i);
      if (lies_in(MemorySpace::registers, i)) {
        lines.push_back(
            fmt::format("{} {}[{}];", dtype, name, max(steps_for(elements), 1) * vector_));
      } else if (lies_in(MemorySpace::shared, i)) {
        lines.push_back(fmt::format("auto* {} = shared<{}>({}) + Row::slot() * {};", name, dtype,
                                    shared_bytes_, room));
        shared_bytes_ += room.constant() * slots_ * bytes_of(dtype);
      } else if (lies_in(MemorySpace::scratch, i)) {
        lines.push_back(
            fmt::format("auto* {} = {} + (i64{{block}} * {} + Row::slot()) * ({});", name,
                        module_.reserve(to_string(dtype), rows_at_once * room * bytes_of(dtype)),
                        slots_, index_text(room)));
      }
    }
    return lines;
  }

  void write_stage(const Stage& stage) {
    const std::vector<int> ids = kernel_.needed_by(stage.effects);
    const auto any = [&](const auto& holds) {
      return std::ranges::any_of(ids, [&](int id) { return holds(kernel_.instructions[id]); });
    };
    const Instruction& last = kernel_.instructions[ids.back()];
    const std::size_t depth = out_.depth();
    if (last.kind == Kind::sort) {
      out_.line("Row::sort({}, {}, {}, is_live);", buffer_name(kernel_, last.buffer),
                index_text(last.extent), index_text(last.index));
    } else if (last.kind == Kind::hadamard) {
      out_.line("Row::hadamard<{}>({}, {}, is_live);", ir::kHadamardBlock,
                buffer_name(kernel_, last.buffer), index_text(last.extent));
    } else {
      for (const int id : ids) declare_sum(id, stage);
      const Point point{
          stage.loops.empty() ? 0 : stage.loops.back(), stage.loops.empty() ? 1 : vector_,
          any([](const Instruction& it) { return it.kind == Kind::running; }), spaces_};
      open_loop(stage, point.is_predicated, any([&](const Instruction& it) {
                  return lies_in(MemorySpace::registers, it.buffer);
                }));
      write_point(out_, kernel_, stage, point);
    }
    out_.close_to(depth);
    for (const int id : stage.effects) {
      const Instruction& it = kernel_.instructions[id];
      if (it.kind != Kind::total) continue;
      out_.line("const auto {} = Row::total({}(sum{}), {});", value_name(id), math_type(it.dtype),
                id, combiner_text(it.op, Operators::functions));
    }
    const auto shares = [&](const Instruction& it) {
      return it.kind != Kind::load && is_local(kernel_, it) &&
             !lies_in(MemorySpace::registers, it.buffer);
    };
    if (any(shares)) out_.line("__syncthreads();");
  }

  void declare_sum(int id, const Stage& stage) {
    const Instruction& it = kernel_.instructions[id];
    const bool is_total = it.kind == Kind::total && std::ranges::count(stage.effects, id) > 0;
    if (!is_total && it.kind != Kind::running) return;
    const bool is_long = is_total && it.op == ir::Op::add && it.dtype == DType::f32 &&
                         !provably_at_most(points_of(stage), kLongestF32Sum * tiling_.lanes);
    out_.line("{} sum{} = {};", is_long ? "LongSum" : to_string(math_type(it.dtype)), id,
              identity_text(it));
  }

  /// Registers have no addresses, so a loop that uses them is unrolled whole.
  void open_loop(const Stage& stage, bool is_predicated, bool uses_registers) {
    if (stage.loops.empty()) return out_.open("if (is_live && Row::lane() == 0)");
    const Sym points = points_of(stage);
    out_.line("#pragma unroll{}", uses_registers ? "" : " 4");
    out_.open(
        fmt::format("for (Index step = 0; step < {}; ++step)", index_text(steps_for(points))));
    out_.line("const Index at = (step * {} + Row::lane()) * {};", tiling_.lanes, vector_);
    const bool is_ragged = mod(points, tiling_.lanes * vector_) != 0;
    out_.line("const bool is_active = is_live{};",
              is_ragged ? " && at < " + index_text(points) : "");
    if (!is_predicated) out_.line("if (!is_active) break;");
    define_loop_variables(out_, stage.loops, Sym::index("at", points), "Index");
  }

  ModuleWriter& module_;
  Writer& out_;
  const Kernel& kernel_;
  RowTiling tiling_;
  int vector_;
  int slots_;  ///< The rows of a block.
  Sym rows_;
  std::vector<MemorySpace> spaces_;
  std::int64_t shared_bytes_ = 0;
};

}  // namespace

bool has_shared_rows(const Kernel& kernel) {
  return std::ranges::any_of(kernel.instructions, [&](const Instruction& it) {
    return it.kind == Kind::total || it.kind == Kind::running || is_local(kernel, it);
  });
}

std::vector<MemorySpace> find_spaces(const Kernel& kernel, const RowTiling& tiling,
                                     const Target& target) {
  std::vector<MemorySpace> spaces(kernel.buffers.size(), MemorySpace::scratch);
  std::int64_t registers = kMostRegisterBytes;
  std::int64_t shared = target.shared_bytes - tiling.threads * kPublishedBytes;
  const int vector = vector_of(kernel, tiling);
  for (int i = 0; i < std::ssize(spaces); ++i) {
    const auto& [role, dtype, elements] = kernel.buffers[i];
    if (role != Role::local || !elements.is_constant()) continue;
    const std::int64_t for_thread =
        ceil_div(elements.constant(), std::int64_t{tiling.lanes} * vector) * vector *
        std::max(bytes_of(dtype), kRegisterBytes);
    const std::int64_t for_block =
        room_for(kernel, i).constant() * (tiling.threads / tiling.lanes) * bytes_of(dtype);
    if (for_thread <= registers && stays_with_threads(kernel, i)) {
      spaces[i] = MemorySpace::registers;
      registers -= for_thread;
    } else if (for_block <= shared) {
      spaces[i] = MemorySpace::shared;
      shared -= for_block;
    }
  }
  return spaces;
}

void write_rows(ModuleWriter& module, const Kernel& kernel, const RowTiling& tiling,
                const Target& target) {
  RowWriter(module, kernel, tiling, target).write(target);
}

}  // namespace tilestitch::codegen::cuda
