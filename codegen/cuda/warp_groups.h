#pragma once

#include <optional>

#include "codegen/cuda/anchor_writer.h"
#include "codegen/problem.h"

// What the families for sm_90a share. A block has a warp group that has tiles copied, and others
// that consume them. kernels/cuda/hopper/ has the other side of this.
namespace tilestitch::codegen::cuda {

constexpr int kGroupRows = 64;
constexpr int kStripWidth = tilestitch::cuda::TensorMap<Sym>::kBoxWidth;

/// Whether the target is sm_90a, and the kernel's anchor is that `op` on 16-bit floats.
bool suits_warp_groups(const Problem& problem, ir::Op op);

/// An operand as the copy engine sees it.
struct MappedOperand {
  tilestitch::cuda::TensorMap<Sym> map;
  Shape batch;                 ///< The coordinates along the map's axes after the first two.
  bool is_transposed = false;  ///< Whether its lines are its columns.
};

/// Nothing unless, at any sizes, its lines are dense and aligned and the batch fits the map's axes.
std::optional<MappedOperand> map_operand(const Kernel& kernel, int operand, const Sym& rows,
                                         const Sym& columns);

struct GroupBlock {
  int consumers = 1;
  std::int64_t tile_bytes = 0;  ///< Of all its stages.

  int threads() const { return (consumers + 1) * 4 * kWarp; }
  std::int64_t shared_bytes() const;
};

class GroupWriter : public AnchorWriter {
 public:
  using AnchorWriter::AnchorWriter;

  /// It is copied in tiles of that many rows and columns.
  void add_operand(std::string name, MappedOperand operand, int rows, int columns);

  /// Opens the body of a loop over each `part` of each `split` of each problem in the batch, which
  /// defines the operands and `run`. With `most_blocks`, a block may take several tiles.
  void open_tiles(const std::string& type, const GroupBlock& block, const Sym& parts, int splits,
                  std::optional<int> most_blocks);

 private:
  std::vector<std::string> definitions_;
};

/// The cycles that a multiprocessor takes over products with so many multiply-adds, whose
/// instructions read `shared_bytes`, while the copy engine brings it `copied_bytes`.
double group_step_cycles(double multiply_adds, double shared_bytes, double copied_bytes);

/// The cycles of the epilogue for so many results, which the warps of `groups` share.
double group_epilogue_cycles(const Problem& problem, double results, int groups, int vector);

}  // namespace tilestitch::codegen::cuda
