// The family of kernels without an anchor: maps, reductions, scans, sorts and scatters.

#include <algorithm>

#include "base/number.h"
#include "codegen/cpu/cost_model.h"
#include "codegen/cpu/function_writer.h"
#include "codegen/cpu/long_rows.h"
#include "codegen/cpu/stage_writer.h"
#include "codegen/family.h"
#include "codegen/transposition.h"
#include "compiler/fusion/interleave.h"

namespace tilestitch::codegen::cpu {
namespace {

struct LoopTiling {
  /// Whether the lanes of a vector are different rows, or elements of one row.
  bool across_rows = true;
  /// The registers in one vector.
  int unroll = 1;
  /// The elements that a thread claims at once.
  std::int64_t chunk = 8192;
  /// If not 0, the inputs that lie across the vectors are transposed, this many rows at a time.
  int strip = 0;
  /// The rows, far apart, that run side by side. Memory delivers several streams faster than one.
  int streams = 1;
};

std::string name_of(const LoopTiling& it) {
  return fmt::format("{},unroll={},chunk={}{}{}", it.across_rows ? "across" : "along", it.unroll,
                     it.chunk, unless_plain("transposed", it.strip, 0),
                     unless_plain("streams", it.streams, 1));
}

Knobs knobs_of(const LoopTiling& it) {
  return {{"direction", it.strip > 0 ? it.strip : std::int64_t{it.across_rows}},
          {"unroll", it.unroll},
          {"chunk", it.chunk},
          {"streams", it.streams}};
}

// --- Source ---

Shape all_but_last(const Shape& loops) { return {loops.begin(), loops.end() - 1}; }

void write_plain(FunctionWriter& function, const LoopTiling& tiling) {
  const Kernel& kernel = function.kernel();
  const int lanes = function.lanes();
  StageWriter stages(function.out(), kernel, tiling.across_rows, lanes);
  Sym row_elements = 1;
  for (const fusion::Stage& stage : kernel.stages) {
    row_elements = max(row_elements, element_count(fusion::extents_of(stage.loops)));
  }
  if (!tiling.across_rows) {
    function.open_tasks(kernel.outer, 1, ceil_div(tiling.chunk, row_elements * tiling.streams));
    stages.write_row();
    return;
  }
  const Sym& rows = kernel.outer.back().extent();
  const Sym block = ceil_div(tiling.chunk, row_elements * lanes) * lanes;
  function.open_tasks(all_but_last(kernel.outer), ceil_div(rows, block),
                      ceil_div(tiling.chunk, max(min(rows, block), 1) * row_elements));
  function.out().line("const i64 block = {};", index_text(block));
  stages.write_rows("part * block", fmt::format("index::min<i64, i64>(part * block + block, {})",
                                                index_text(rows)));
}

constexpr std::int64_t kSmallTile = 1024;

/// What a task transposes. Where the tensor cuts one side short, the other grows.
struct TileShape {
  std::int64_t height;
  std::int64_t width;

  TileShape(const LoopTiling& tiling, const Sym& rows, const Sym& columns, int lanes) {
    const auto at_most = [](std::int64_t size, const Sym& extent) {
      return std::clamp<std::int64_t>(extent.is_constant() ? extent.constant() : size, 1, size);
    };
    width = round_up(at_most(tiling.chunk / at_most(tiling.strip, rows), columns), lanes);
    height = at_most(round_up(tiling.chunk / width, tiling.strip), rows);
  }

  /// The CPU then overlaps one tile's reads with the last one's writes, and needs no prefetches.
  bool is_small() const { return height * width <= kSmallTile; }

  /// An odd number of cache lines, so that the rows do not all fall into a few of the cache's sets.
  std::int64_t pitch() const { return round_up(width, 16) | 16; }
};

void write_transposing(FunctionWriter& function, const LoopTiling& tiling) {
  const Kernel& kernel = function.kernel();
  Writer& out = function.out();
  const auto [down, loads] = find_transposition(kernel);
  const Sym& across = kernel.outer.back();
  const Sym& columns = across.extent();
  const TileShape tile(tiling, down.extent(), columns, function.lanes());
  const auto [height, width] = tile;
  Shape others = all_but_last(kernel.outer);
  std::erase(others, down);
  others.push_back(Sym::index("strip", ceil_div(down.extent(), height)));
  function.open_tasks(
      others, ceil_div(columns, width),
      ceil_div(std::max(tiling.chunk, 4 * kSmallTile), max(min(columns, width), 1) * height));
  out.line("const i64 top = strip * {};", height);
  out.line("const i64 left = part * {};", width);
  out.line("const i64 height = index::min<i64, i64>({}, {} - top);", height,
           index_text(down.extent()));
  out.line("const i64 width = index::min<i64, i64>({}, {} - left);", width, index_text(columns));

  const Sym top = Sym::index("top", down.extent());
  const Sym left = Sym::index("left", columns);
  Kernel staged = kernel;
  for (const int id : loads) {
    Instruction& it = staged.instructions[id];
    const Sym corner = it.index.substitute({{down.name(), top}, {across.name(), left}});
    const std::string source = buffer_name(kernel, it.buffer);
    it.buffer = static_cast<int>(staged.buffers.size());
    staged.buffers.push_back({Kernel::Buffer::Role::staged, it.dtype, height * tile.pitch()});
    out.line("const auto* {} = transposed(&{}[{}], {}, height, width, {}, {});",
             buffer_name(staged, it.buffer), source, index_text(corner),
             index_text(it.index.stride_along(across).value_or(0)),
             function.reserve(it.dtype, height * tile.pitch()), tile.pitch());
    it.index = (down - top) * tile.pitch() + across - left;
  }
  out.open(fmt::format("for (i64 {0} = top; {0} < top + height; ++{0})", variable_name(down)));
  StageWriter(out, staged, true, function.lanes())
      .write_rows("left", "left + width", {.down = down, .rows = tile.is_small() ? 0 : 2});
}

Source source_of(const Kernel& kernel, const LoopTiling& tiling, const Target& target) {
  Kernel rows = tiling.across_rows ? kernel : with_locals_in_outputs(kernel);
  if (tiling.streams > 1) rows = interleave_rows(rows, tiling.streams);
  const int lanes = lanes_of(kernel, target) * tiling.unroll;
  std::vector<std::string_view> headers{tiling.strip > 0 ? "transpose" : "loops"};
  if (rows.has(Instruction::Kind::sort)) headers.emplace_back("sort");
  if (rows.has(Instruction::Kind::hadamard)) headers.emplace_back("hadamard");
  FunctionWriter function(rows, name_of(tiling), headers, lanes, tiling.across_rows ? lanes : 1);
  tiling.strip > 0 ? write_transposing(function, tiling) : write_plain(function, tiling);
  return function.finish();
}

// --- Cost ---

/// The loads that the tiling transposes in registers. Others are copied element by element.
std::vector<int> transposed_loads(const Problem& problem, const LoopTiling& tiling) {
  constexpr std::int64_t kFewestRows = 4;
  if (tiling.strip == 0) return {};
  const auto [down, loads] = find_transposition(problem.kernel());
  return problem.typical(down.extent()) >= kFewestRows ? loads : std::vector<int>{};
}

/// On AMD's cores, short runs cost nothing if they come from the caches, spread over their sets,
/// and are so many that the CPU learns their stride.
bool keeps_short_runs_cached(const Problem& problem, const std::vector<int>& loads) {
  constexpr std::int64_t kCrowdedPeriod = 1024;
  constexpr std::int64_t kFewestColumns = 512;
  constexpr std::int64_t kMostBytes = 8 << 20;
  const Kernel& kernel = problem.kernel();
  return problem.target.has("+sse4a") && problem.outer_extent(-1) >= kFewestColumns &&
         std::ranges::all_of(loads, [&](int id) {
           const Instruction& it = kernel.instructions[id];
           const Sym stride = it.index.stride_along(kernel.outer.back()).value_or(0);
           return problem.typical(stride) * bytes_of(it.dtype) % kCrowdedPeriod != 0 &&
                  problem.points(kernel.outer) * real(bytes_of(it.dtype)) <= kMostBytes;
         });
}

/// For each element, what it costs that memory is walked in short runs, which start with a wait.
double restart_cycles(const Problem& problem, const LoopTiling& tiling) {
  constexpr double kCyclesPerRun = 16;
  const Kernel& kernel = problem.kernel();
  const auto [down, loads] = find_transposition(kernel);
  if (!loads.empty()) {
    if (tiling.strip == 0) return kCyclesPerRun / problem.lanes();
    const TileShape tile(tiling, down.extent(), kernel.outer.back().extent(), problem.lanes());
    if (tile.is_small() && keeps_short_runs_cached(problem, loads)) return 0;
    return kCyclesPerRun / real(tile.height) + kCyclesPerRun / real(tile.width);
  }
  const bool jumps = tiling.across_rows && has_inner_loops(kernel);
  return jumps ? kCyclesPerRun / kLatency / (problem.lanes() * tiling.unroll) : 0;
}

/// The registers that a stage's totals keep, for each one that a vector of f32 takes.
double registers_for_totals(const Kernel& kernel, const fusion::Stage& stage) {
  double registers = 0;
  for (const int id : stage.effects) {
    const Instruction& it = kernel.instructions[id];
    if (it.kind != Instruction::Kind::total) continue;
    const bool notes_nan = is_float(it.dtype) && (it.op == ir::Op::max || it.op == ir::Op::min);
    registers += (bytes_of(it.dtype) == 8 ? 2 : 1) + (notes_nan ? 1 : 0);
  }
  return registers;
}

/// Whether its loops evaluate a function such as exp.
bool has_polynomial(const Kernel& kernel, const fusion::Stage& stage) {
  const std::vector<bool> inner = find_inner(kernel);
  return std::ranges::any_of(kernel.needed_by(stage.effects), [&](int id) {
    return inner[id] && info(kernel.instructions[id].op).cost >= info(ir::Op::exp).cost;
  });
}

/// One pass of a stage along `loop`.
double loop_cycles(const Problem& problem, const LoopTiling& tiling, const fusion::Stage& stage,
                   const Sym& loop) {
  constexpr double kMostChained =
      60;  // A longer stage has enough independent work in one register.
  constexpr double kSpillShare = 0.125;  // Of a long stage's work, for each further register.
  constexpr double kRegistersOfPolynomial = 4;
  const Kernel& kernel = problem.kernel();
  const double length = std::max(real(problem.typical(loop.extent())), 1.0);
  const double width = problem.lanes() * tiling.unroll;
  const double work = vector_cycles(problem, stage, loop, transposed_loads(problem, tiling));
  const double totals = registers_for_totals(kernel, stage) * tiling.unroll;
  const bool reduces = totals > 0;
  const double totals_in_memory =
      std::max(totals - 0.75 * problem.target.vector_registers / tiling.streams, 0.0);
  // Wider vectors hide the waits within a chain of operations, until they run out of registers.
  // Streams follow each other in the code, so they only hide the wait for a total.
  const double chain = work < kMostChained ? arithmetic_cycles(problem, stage) / 2 : 0;
  const double wait = (reduces ? kLatency : 1) / tiling.streams + chain;
  const bool is_crowded =
      has_polynomial(kernel, stage) &&
      kRegistersOfPolynomial * tiling.unroll + totals > problem.target.vector_registers;
  const double spilled_share = is_crowded ? 4 * kSpillShare : work < kMostChained ? 0 : kSpillShare;
  const double spills = work * (tiling.unroll - 1) * spilled_share + kLatency * totals_in_memory;
  const bool scans_lanes = !tiling.across_rows && kernel.has(Instruction::Kind::running);
  const double scan = scans_lanes ? kLatency * std::log2(width) * tiling.unroll : 0;
  const double step = work * tiling.unroll + wait + spills + scan;
  const double fold = reduces && !tiling.across_rows
                          ? kLatency * std::log2(width) / tiling.streams + tiling.unroll
                          : 0;
  const double masked_tail = std::fmod(length, width) == 0 ? 0 : step / 2;
  return blocks(length, width) * step + masked_tail + fold;
}

double cycles_of(const Problem& problem, const LoopTiling& tiling) {
  const Kernel& kernel = problem.kernel();
  const double rows = problem.points(kernel.outer);
  double cycles = 0;
  double elements = 0;
  for (const fusion::Stage& stage : kernel.stages) {
    const double count = rows * problem.points(stage.loops);
    elements = std::max(elements, count);
    cycles += rows * hoisted_cycles(problem, stage) / (tiling.across_rows ? problem.lanes() : 1);
    if (!tiling.across_rows && stage.loops.empty()) {
      cycles += rows * vector_cycles(problem, stage, kernel.outer.back());
      continue;
    }
    const Sym& loop = tiling.across_rows ? kernel.outer.back() : stage.loops.back();
    cycles += count / std::max(real(problem.typical(loop.extent())), 1.0) *
              loop_cycles(problem, tiling, stage, loop);
  }
  for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
    const auto& [role, dtype, size] = kernel.buffers[i];
    const bool is_cold = role == Kernel::Buffer::Role::input && problem.inputs_are_cold &&
                         problem.planned.is_plan_input[i];
    const double rate =
        is_cold ? kMemoryBytesPerCycle * (1 - kOneStreamLoss / tiling.streams) : kL3BytesPerCycle;
    cycles += std::min(real(problem.typical(size)), elements) * real(bytes_of(dtype)) / rate;
  }
  cycles += elements * restart_cycles(problem, tiling);
  // Side by side, rows make longer code, which must be worth compiling.
  if (tiling.streams > 1) cycles *= 1 + kExposed;
  const double last_rows = real(problem.outer_extent(-1));
  const double units = tiling.across_rows
                           ? rows / last_rows * blocks(last_rows, problem.lanes() * tiling.unroll)
                           : rows / tiling.streams;
  return in_parallel(problem, cycles, std::min(units, blocks(elements, real(tiling.chunk))));
}

// --- Space ---

void add_transposing(std::vector<Config>& space) {
  for (const int strip : {128, 64, 32}) {
    for (const std::int64_t chunk : {16384, 4096}) {
      for (const int unroll : {1, 2, 4}) space.emplace_back(LoopTiling{true, unroll, chunk, strip});
    }
  }
  for (const int unroll : {1, 2, 4}) space.emplace_back(LoopTiling{true, unroll, kSmallTile, 16});
}

std::vector<Config> loop_space(const Problem& problem) {
  const Kernel& kernel = problem.kernel();
  const bool can_run_across = !kernel.transforms_rows();
  const bool can_run_along = has_inner_loops(kernel) && !has_running_product(kernel);
  std::vector<Config> space;
  for (const bool across_rows : {true, false}) {
    if (!(across_rows ? can_run_across : can_run_along)) continue;
    for (const int unroll : {1, 2, 4}) {
      for (const std::int64_t chunk : {8192, 2048, 32768}) {
        space.emplace_back(LoopTiling{across_rows, unroll, chunk});
        for (const int streams : {2, 4}) {
          if (across_rows || !can_interleave_rows(kernel, streams)) continue;
          space.emplace_back(LoopTiling{across_rows, unroll, chunk, 0, streams});
        }
      }
    }
  }
  if (can_run_across && can_run_along && problem.lanes() < 16)
    space.emplace_back(LoopTiling{true, 8});  // It reads four cache lines from each place.
  if (!find_transposition(kernel).loads.empty()) add_transposing(space);
  return space;
}

}  // namespace

extern constexpr Family kLoops{[](const Problem& it) { return !it.kernel().anchor; }, loop_space};

}  // namespace tilestitch::codegen::cpu
