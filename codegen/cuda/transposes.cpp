// Transposes. A block transposes a square in shared memory, so that loads and stores both run along
// memory.
#include "codegen/cuda/transposes.h"
#include "codegen/transposition.h"

namespace tilestitch::codegen::cuda {
namespace {

/// One side of the square.
struct Edge {
  Sym loop;
  Sym position;  ///< Counts the squares along the loop.

  Sym within(int side) const { return loop - position * side; }
};

/// Each thread takes a vector along `fast`, until the square is done.
void open_square(Writer& out, const TransposeTile& square, const Edge& slow, const Edge& fast) {
  const int lanes = square.side / square.vector;
  const int lines = square.threads / lanes;
  out.line("#pragma unroll");
  out.open(fmt::format("for (int line = 0; line < {}; line += {})", square.side, lines));
  out.line("const Index {} = {} + line + Index(threadIdx.x / {});", variable_name(slow.loop),
           index_text(slow.position * square.side), lanes);
  out.line("const Index {} = {} + Index(threadIdx.x % {}) * {};", variable_name(fast.loop),
           index_text(fast.position * square.side), lanes, square.vector);
  for (const Sym& loop : {slow.loop, fast.loop}) {
    if (mod(loop.extent(), square.side) != 0)
      out.line("if ({} >= {}) continue;", variable_name(loop), index_text(loop.extent()));
  }
}

}  // namespace

void write_transposing(ModuleWriter& module, const TransposeTile& square) {
  const Kernel& kernel = module.kernel();
  const auto [loop, loads] = find_transposition(kernel);
  const Edge down{loop, Sym::index("top", ceil_div(loop.extent(), square.side))};
  const Edge across{kernel.outer.back(),
                    Sym::index("left", ceil_div(kernel.outer.back().extent(), square.side))};
  const std::int64_t stride = square.side + 1;  // The padding spreads a column over the banks.

  // First a kernel that fills the squares, and then the given one, which reads them.
  Kernel filling = kernel;
  Kernel reading = kernel;
  fusion::Stage copies;
  std::vector<std::string> declarations;
  std::int64_t bytes = 0;
  for (const int id : loads) {
    Instruction& it = reading.instructions[id];
    it.buffer = static_cast<int>(reading.buffers.size());
    it.index = down.within(square.side) * stride + across.within(square.side);
    reading.buffers.push_back({Kernel::Buffer::Role::staged, it.dtype, square.side * stride});
    copies.effects.push_back(filling.add({.kind = Instruction::Kind::store,
                                          .dtype = it.dtype,
                                          .operands = {id},
                                          .buffer = it.buffer,
                                          .index = it.index}));
    declarations.push_back(fmt::format("auto* {} = shared<{}>({});",
                                       buffer_name(reading, it.buffer), it.dtype, bytes));
    bytes += square.side * stride * bytes_of(it.dtype);
  }
  filling.buffers = reading.buffers;

  Shape squares(kernel.outer.begin(), kernel.outer.end() - 1);
  std::erase(squares, loop);
  module.open_pass_over(concatenated(squares, {down.position, across.position}), square.threads,
                        bytes);
  Writer& out = module.out();
  for (const std::string& line : declarations) out.line("{}", line);
  open_square(out, square, across, down);
  write_point(out, filling, copies, {down.loop, square.vector});
  out.close();
  out.line("__syncthreads();");
  open_square(out, square, down, across);
  write_point(out, reading, reading.stages.front(), {across.loop, square.vector});
}

}  // namespace tilestitch::codegen::cuda
