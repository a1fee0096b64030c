#include "codegen/cuda/warp_groups.h"

#include <algorithm>

#include "codegen/cuda/cost_model.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/targets.h"

namespace tilestitch::codegen::cuda {
namespace {

using TensorMap = tilestitch::cuda::TensorMap<Sym>;

bool has_index(const Sym& sym) {
  bool found = false;
  sym.for_each_atom([&](const Atom& atom) { found |= atom.kind == Atom::Kind::index; });
  return found;
}

/// How many values a loop variable takes, or a digit of one, such as the group of a head.
std::optional<Sym> range_of(const Sym& coordinate) {
  const Atom* atom = coordinate.as_atom();
  if (atom == nullptr || has_index(atom->right)) return std::nullopt;
  if (atom->kind == Atom::Kind::index) return atom->left;
  if (atom->kind == Atom::Kind::mod) return atom->right;
  const auto whole = atom->kind == Atom::Kind::floor_div ? range_of(atom->left) : std::nullopt;
  return whole ? std::optional(ceil_div(*whole, atom->right)) : std::nullopt;
}

/// Takes the offset apart into a start, and an axis for each thing in it that the batch moves.
bool add_batch_axes(MappedOperand& operand, const Sym& offset) {
  TensorMap& map = operand.map;
  map.offset = offset.offset();
  for (const Term& term : offset.terms()) {
    Sym coordinate = 1;
    Sym stride = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      const Sym factor = Sym::of(*atom);
      (has_index(factor) ? coordinate : stride) *= factor;
    }
    const auto known = std::ranges::find(operand.batch, coordinate);
    if (coordinate == 1) {
      map.offset += stride;
    } else if (known != operand.batch.end()) {
      map.axes[2 + (known - operand.batch.begin())].stride += stride;
    } else if (const auto extent = range_of(coordinate)) {
      operand.batch.push_back(coordinate);
      map.axes.push_back({*extent, stride});
    } else {
      return false;
    }
  }
  return map.axes.size() <= TensorMap::kAxes;
}

}  // namespace

bool suits_warp_groups(const Problem& problem, ir::Op op) {
  const Kernel& kernel = problem.kernel();
  return problem.target.cpu == tilestitch::cuda::kHopper && is_anchored_on(kernel, op) &&
         is_half(operand_dtype(kernel, 0)) && problem.anchor().dtype == DType::f32;
}

std::optional<MappedOperand> map_operand(const Kernel& kernel, int operand, const Sym& rows,
                                         const Sym& columns) {
  const auto& [buffer, offset, row_stride, column_stride] = kernel.anchor.value().operands[operand];
  const DType dtype = operand_dtype(kernel, operand);
  MappedOperand it{{buffer, 0, {{columns, column_stride}, {rows, row_stride}}}, {}};
  it.is_transposed = column_stride != 1;
  auto& axes = it.map.axes;
  if (it.is_transposed) std::swap(axes[0], axes[1]);
  if (dtype != operand_dtype(kernel, 0) || axes[0].stride != 1 || !add_batch_axes(it, offset))
    return std::nullopt;
  const auto is_aligned = [&](const Sym& elements) {
    return mod(elements * bytes_of(dtype), tilestitch::cuda::kAlignment) == 0;
  };
  const auto fits = [&](const TensorMap::Axis& axis) {
    return axis.stride != 0 && provably_at_most(0, axis.stride) && is_aligned(axis.stride);
  };
  if (!is_aligned(it.map.offset) || !std::all_of(axes.begin() + 1, axes.end(), fits))
    return std::nullopt;
  return it;
}

std::int64_t GroupBlock::shared_bytes() const {
  constexpr std::int64_t kResultsOfGroup = sizeof(float) * kGroupRows * kStripWidth;
  constexpr std::int64_t kBarriersAndAlignment = 256 + 1024;
  return consumers * kResultsOfGroup + kBarriersAndAlignment + tile_bytes;
}

void GroupWriter::add_operand(std::string name, MappedOperand operand, int rows, int columns) {
  operand.map.box_lines = operand.is_transposed ? columns : rows;
  const auto spell = [](const Sym& it) { return fmt::format("Index({})", index_text(it)); };
  definitions_.push_back(fmt::format("const Mapped {}{{&{}, {{{}}}}};", name,
                                     add(std::move(operand.map)),
                                     join(operand.batch, ", ", spell)));
}

void GroupWriter::open_tiles(const std::string& type, const GroupBlock& block, const Sym& parts,
                             int splits, std::optional<int> most_blocks) {
  const Shape loops =
      concatenated(batch(), {Sym::index("split", splits), Sym::index("part", parts)});
  const Sym tiles = element_count(fusion::extents_of(loops));
  open_pass(most_blocks ? min(tiles, *most_blocks) : tiles, block.threads(), block.shared_bytes());
  out().line("using Block = {};", type);
  out().open(fmt::format("share_tiles<Block>({}, [&](Index tile, auto run)", index_text(tiles)),
             "});");
  define_loop_variables(out(), loops, Sym::index("tile", tiles), "Index");
  for (const std::string& definition : definitions_) out().line("{}", definition);
}

double group_step_cycles(double multiply_adds, double shared_bytes, double copied_bytes) {
  constexpr double kMultiplyAdds = 2048;  // An H100's published rate, for each cycle.
  return overlapped(std::max(multiply_adds / kMultiplyAdds, shared_bytes / kSharedBytes),
                    copied_bytes / rates().l2_bytes);
}

double group_epilogue_cycles(const Problem& problem, double results, int groups, int vector) {
  constexpr double kWarpsOfGroup = 4;
  constexpr double kWaitOfStep = kMemoryLatency / 4;  // Most of what it loads is in a cache.
  const Kernel& kernel = problem.kernel();
  vector = fitting_vector(kernel.column().extent(), vector);
  const WarpLayout layout{kernel.column(), real(std::min(kStripWidth / vector, kWarp)),
                          kernel.row(), vector};
  return results / kWarp / vector *
         (step_cycles(problem, kernel.stages.front(), layout) +
          kWaitOfStep / (kWarpsOfGroup * groups));
}

}  // namespace tilestitch::codegen::cuda
