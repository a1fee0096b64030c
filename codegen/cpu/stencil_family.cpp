// The family of stencils. A task copies a tile of the image into scratch memory, with its padding,
// and then combines the windows of several neighbouring places at once.

#include <algorithm>
#include <span>

#include "base/number.h"
#include "codegen/cpu/cost_model.h"
#include "codegen/cpu/function_writer.h"
#include "codegen/cpu/stage_writer.h"
#include "codegen/cpu/stencil.h"
#include "codegen/cpu/tiles.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cpu {
namespace {

struct StencilTiling {
  Stencil stencil;
  int unroll = 1;  ///< The registers in one vector.
  int neighbours = 1;
  /// A task's block: along the outermost slide, and along the vectors.
  std::int64_t height = 1;
  std::int64_t width = 1;
};

std::string name_of(const StencilTiling& it) {
  return fmt::format("stencil={}x{},block={}x{}", it.neighbours, it.unroll, it.height, it.width);
}

Knobs knobs_of(const StencilTiling& it) {
  return {{"tile", sides(it.neighbours, it.unroll)},
          {"block rows", it.height},
          {"block columns", it.width}};
}

/// The places that the vectors do not run along, outermost first.
Shape scalar_places(const Kernel& kernel, const Stencil& stencil) {
  Shape places;
  for (const Slide& it : stencil.slides) {
    if (it.place != 0 && it.place != kernel.outer.back()) places.push_back(it.place);
  }
  return places;
}

/// Whether the vectors can read the pixels where they lie.
bool reads_in_place(const Kernel& kernel, const Stencil& stencil) {
  const Instruction& pixel = kernel.instructions[stencil.pixel];
  return pixel.kind == Instruction::Kind::load && pixel.guard == Instruction::kNone &&
         pixel.index.stride_along(kernel.outer.back()) == Sym(1);
}

// --- Source ---

class StencilWriter {
 public:
  StencilWriter(const Kernel& kernel, const StencilTiling& tiling, int lanes)
      : kernel_(kernel),
        tiling_(tiling),
        function_(kernel, name_of(tiling), {"loops"}, lanes),
        places_(scalar_places(kernel, tiling.stencil)),
        across_(kernel.outer.back()) {}

  Source write() {
    open_block();
    if (!reads_in_place(kernel_, tiling_.stencil)) stage_pixels();
    combine_windows();
    return function_.finish();
  }

 private:
  /// A task's part of a loop.
  struct Span {
    Sym first = 0;
    Sym count = 1;
    Sym most = 1;

    Sym end() const { return first + count; }
  };

  Writer& out() { return function_.out(); }

  Span span_of(const Sym& loop) const {
    if (loop == 0) return {};
    const Sym& all = loop.extent();
    if (loop != across_ && loop != places_.front()) return {0, all, all};
    const std::int64_t block = loop == across_ ? tiling_.width : tiling_.height;
    if (provably_at_most(all, block)) return {0, all, all};
    const Sym first = Sym::index(loop == across_ ? "part" : "strip", ceil_div(all, block)) * block;
    return {first, min(all - first, block), block};
  }

  void open_block() {
    constexpr std::int64_t kResultsOfClaim = 4096;
    Shape loops = kernel_.outer;
    std::erase_if(loops,
                  [&](const Sym& it) { return it == across_ || std::ranges::count(places_, it); });
    if (!places_.empty())
      loops.push_back(Sym::index("strip", ceil_div(places_.front().extent(), tiling_.height)));
    Sym results = span_of(across_).most;
    for (const Sym& place : places_) results *= span_of(place).most;
    function_.open_tasks(loops, ceil_div(across_.extent(), tiling_.width),
                         ceil_div(kResultsOfClaim, max(results, 1)));
  }

  void open_loop(const Sym& loop, const Sym& first, const Sym& end, int step = 1) {
    out().open(fmt::format("for (i64 {0} = {1}; {0} + {3} <= {2}; {0} += {3})", variable_name(loop),
                           index_text(first), index_text(end), step));
  }

  /// Copies the block's pixels, and has the kernel read the copy. If the vectors slide in steps,
  /// the copy has a row for each phase, in which they are contiguous.
  void stage_pixels() {
    const std::vector<Slide>& slides = tiling_.stencil.slides;
    const bool slides_across = slides.back().place == across_;
    const Slide last = slides_across ? slides.back() : Slide{across_, Sym::index("tap", 1)};
    const Span columns = span_of(across_);
    const Sym pitch =
        ceil_div(last.reach(columns.most), last.step * function_.lanes()) * function_.lanes();

    const std::size_t depth = out().depth();
    Shape corner;
    Shape offsets;
    Sym rows = 1;
    Sym written_row;
    Sym read_row;
    for (const Slide& it : std::span(slides).first(slides.size() - (slides_across ? 1 : 0))) {
      const Span span = span_of(it.place);
      const Sym reach = it.reach(span.most);
      corner.push_back(span.first);
      offsets.push_back(Sym::index(fmt::format("y{}", offsets.size()), reach));
      open_loop(offsets.back(), 0, it.reach(span.count));
      rows *= reach;
      written_row = written_row * reach + offsets.back();
      read_row = read_row * reach + (it.place - span.first) * it.step + it.tap * it.dilation;
    }
    const DType dtype = kernel_.instructions[tiling_.stencil.pixel].dtype;
    const auto buffer = static_cast<int>(kernel_.buffers.size());
    kernel_.buffers.push_back({Kernel::Buffer::Role::staged, dtype, rows * last.step * pitch});
    const std::string copy = fmt::format("auto* {} = {};", buffer_name(kernel_, buffer),
                                         function_.reserve(dtype, kernel_.buffers.back().elements));
    for (std::int64_t phase = 0; phase < last.step; ++phase) {
      const Sym x = Sym::index("x", ceil_div(last.reach(columns.count) - phase, last.step));
      Kernel pixels = pixels_of(kernel_, tiling_.stencil,
                                slides_across ? concatenated(corner, {columns.first}) : corner,
                                concatenated(offsets, {x * last.step + phase}),
                                {.kind = Instruction::Kind::store,
                                 .dtype = dtype,
                                 .buffer = buffer,
                                 .index = (written_row * last.step + phase) * pitch +
                                          (slides_across ? x : across_ - columns.first)});
      const auto write = [&](const Kernel& part, const Sym& first, const Sym& end) {
        out().open("");
        out().line("{}", copy);
        StageWriter(out(), part, true, function_.lanes())
            .write_rows(index_text(first), index_text(end));
        out().close();
      };
      if (!slides_across) {
        write(pixels, columns.first, columns.end());
        continue;
      }
      pixels.outer = {x};
      for (const Kernel& part : peel_borders(pixels)) write(part, 0, part.outer.back().extent());
    }
    out().close_to(depth);

    out().line("{}", copy);
    const Sym shift = slides_across ? last.tap * last.dilation : 0;
    kernel_.instructions[tiling_.stencil.pixel] = {
        .kind = Instruction::Kind::load,
        .dtype = dtype,
        .buffer = buffer,
        .index = (read_row * last.step + mod(shift, last.step)) * pitch + across_ - columns.first +
                 floor_div(shift, last.step)};
  }

  void combine_windows() {
    const Span columns = span_of(across_);
    const auto combine = [&](const Sym& loop, int neighbours) {
      const Kernel together = with_neighbours(kernel_, loop, neighbours);
      StageWriter(out(), together, true, function_.lanes())
          .write_rows(index_text(columns.first), index_text(columns.end()));
    };
    if (places_.empty()) return combine(across_, 1);
    for (const Sym& place : std::span(places_).first(places_.size() - 1))
      open_loop(place, span_of(place).first, span_of(place).end());
    const Sym& loop = places_.back();
    const Span span = span_of(loop);
    open_loop(loop, span.first, span.end(), tiling_.neighbours);
    combine(loop, tiling_.neighbours);
    out().close();
    const Sym rest = mod(loop.extent(), tiling_.neighbours);
    if (rest == 0) return;
    const int last = rest.is_constant() ? static_cast<int>(rest.constant()) : 1;
    open_loop(loop, span.end() - mod(span.count, tiling_.neighbours), span.end(), last);
    combine(loop, last);
  }

  Kernel kernel_;
  const StencilTiling& tiling_;
  FunctionWriter function_;
  Shape places_;
  Sym across_;
};

Source source_of(const Kernel& kernel, const StencilTiling& tiling, const Target& target) {
  return StencilWriter(kernel, tiling, lanes_of(kernel, target) * tiling.unroll).write();
}

// --- Cost ---

double cycles_of(const Problem& problem, const StencilTiling& tiling) {
  constexpr double kCyclesToStart = 12;  // A group of neighbours, or a row of the copy.
  constexpr double kUsable = 0.5;        // Of a cache, beside the image and the result.
  constexpr double kBytesToStartStream = 64;
  const Kernel& kernel = problem.kernel();
  const Stencil& stencil = tiling.stencil;
  const Sym& across = kernel.outer.back();
  const Shape places = scalar_places(kernel, stencil);
  const auto all = [&](const Sym& loop) {
    return loop == 0 ? 1 : std::max<std::int64_t>(problem.typical(loop.extent()), 1);
  };
  const auto block = [&](const Sym& loop) {
    if (loop == across) return std::min(all(loop), tiling.width);
    return !places.empty() && loop == places.front() ? std::min(all(loop), tiling.height)
                                                     : all(loop);
  };
  const double lanes = problem.lanes() * tiling.unroll;
  const double lines = problem.points(kernel.outer) / real(all(across));
  const double along = places.empty() ? 1 : real(all(places.back()));
  const double vectors = blocks(real(all(across)), lanes) * lines / along;

  const auto group = [&](double neighbours) {
    const double tap = std::max((neighbours + 1) * tiling.unroll / kPorts, kLatency);
    return kCyclesToStart + problem.points(kernel.stages[0].loops) * (tap + 1);
  };
  const double rest = std::fmod(along, tiling.neighbours);
  double cycles = vectors * (std::floor(along / tiling.neighbours) * group(tiling.neighbours) +
                             (rest > 0 ? group(rest) : 0));
  for (const fusion::Stage& stage : std::span(kernel.stages).subspan(1))
    cycles += vectors * along * tiling.unroll * vector_cycles(problem, stage, across);

  double tasks = lines * blocks(real(all(across)), real(tiling.width));
  for (const Sym& it : places) tasks *= blocks(real(all(it)), real(block(it))) / real(all(it));
  double columns = real(block(across));
  double rows = 1;
  for (const Slide& it : stencil.slides) {
    const double reach = real(it.reach(block(it.place)).constant());
    if (it.place == across) {
      columns = reach;
    } else {
      rows *= reach;
    }
  }
  const double element = real(bytes_of(kernel.instructions[stencil.pixel].dtype));
  const double bytes = rows * columns * element;
  const bool is_cut = block(across) < all(across);
  double tile = (bytes + (is_cut ? rows * kBytesToStartStream : 0)) / kL3BytesPerCycle;
  if (!reads_in_place(kernel, stencil))
    tile += rows * (kLatency + blocks(columns, lanes) * tiling.unroll * kPorts);
  if (bytes > kUsable * real(problem.target.l1_bytes)) tile += 2 * bytes / kL2BytesPerCycle;
  if (bytes > kUsable * real(problem.target.l2_bytes)) tile += 2 * bytes / kL3BytesPerCycle;
  return in_parallel(problem, cycles + tasks * tile, tasks);
}

// --- Space ---

std::vector<Config> stencil_space(const Problem& problem) {
  constexpr int kMostNeighbours = 8;
  const Kernel& kernel = problem.kernel();
  const Stencil stencil = find_stencil(problem).value();
  const Shape places = scalar_places(kernel, stencil);
  // Half of the registers hold totals. A maximum takes a second one, to note NaN in.
  const bool is_sum = kernel.instructions[kernel.stages[0].effects[0]].op == ir::Op::add;
  const int totals = problem.target.vector_registers / (is_sum ? 2 : 4);
  std::vector<Config> space;
  for (const int unroll : {1, 2, 4}) {
    const int most = places.empty() ? 1 : std::min(kMostNeighbours, totals / unroll);
    const auto widths =
        even_blocks(kernel.outer.back().extent(), problem, std::int64_t{problem.lanes()} * unroll,
                    {32, 64, 128, 256, 2048});
    for (int neighbours = most; 2 * neighbours >= most; --neighbours) {
      const Sym rows = places.empty() ? 1 : places.front().extent();
      for (const std::int64_t height : even_blocks(
               rows, problem, places.size() == 1 ? neighbours : 1, {2, 4, 8, 16, 32, 128})) {
        for (const std::int64_t width : widths)
          space.emplace_back(StencilTiling{stencil, unroll, neighbours, height, width});
      }
    }
  }
  return space;
}

}  // namespace

extern constexpr Family kStencils{[](const Problem& it) { return find_stencil(it).has_value(); },
                                  stencil_space};

}  // namespace tilestitch::codegen::cpu
