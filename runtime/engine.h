#pragma once

#include <string_view>
#include <vector>

#include "runtime/target.h"
#include "tilestitch/dtype.h"

namespace tilestitch {

/// A CPU's engine with tiles holds a square of sums with this many tiles on a side.
constexpr int kTilesAcross = 2;
/// The rows of a tile, and the lanes in each.
constexpr int kTileSide = 16;

/// Two products of such a weight and a u8 have a sum that fits 16 bits.
constexpr int kLargestSmallWeight = 64;

/// How one family of instructions multiplies matrices.
struct Engine {
  /// The type that spells its arithmetic for kernels, and the header of that in its back end's
  /// folder.
  std::string_view name;
  std::string_view header;
  BackendId backend;
  std::string_view features;  ///< What a target needs for it, parted by spaces.
  DType left;
  DType right;
  DType accumulator;
  /// The neighbours along the depth that one lane multiplies and adds at once. A panel of the right
  /// operand interleaves that many rows.
  int terms;
  /// Multiply-adds in a cycle: of one lane of a CPU's core, or of a GPU's multiprocessor.
  double rate;
  /// Whether one instruction multiplies two small matrices, as on AMX and on tensor cores.
  bool has_tiles = false;
  /// With more than one, it takes each f32 as a sum of that many bf16 numbers, and so loses bits.
  int parts = 1;
  /// Whether it is exact only for weights of at most kLargestSmallWeight in magnitude.
  bool needs_small_weights = false;

  bool runs_on(const Target& target) const;
  /// Whether it takes operands of these dtypes. A 16-bit float or an i8 on the right may be widened
  /// on the way.
  bool takes(DType stored_left, DType stored_right) const;
  /// The columns of a panel of packed weights.
  int panel_columns(const Target& target) const;
};

/// Those of the target's back end that take such operands, the highest rate first. If the target
/// has the feature for none of them, those without tiles are listed, since each also spells its
/// arithmetic in plain vector code.
std::vector<const Engine*> engines_for(const Target& target, DType left, DType right, int parts = 1,
                                       bool has_small_weights = false);

/// The target's best engine for two such operands, if it beats widening them to f32 whole.
const Engine* faster_than_f32(const Target& target, DType dtype, int parts = 1);

/// The one that f32 products get at this precision, or null if they stay as they are.
const Engine* float_engine(const Target& target, Precision precision);

/// The target's best engine for weights of i8, or null if it has none.
const Engine* int8_engine(const Target& target, bool has_small_weights = false);

/// What a contiguous run of a left operand must be a multiple of, to suit any of a CPU's engines.
/// It is 0 if none takes that dtype.
int most_terms(DType left);

}  // namespace tilestitch
