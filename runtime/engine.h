#pragma once

#include <string_view>
#include <vector>

#include "runtime/target.h"
#include "tilestitch/dtype.h"

namespace tilestitch {

/// How one family of instructions multiplies matrices.
struct Engine {
  /// The type that spells its arithmetic for kernels, and the header of that in its back end's
  /// folder.
  std::string_view name;
  std::string_view header;
  BackendId backend;
  std::string_view feature;  ///< What a target needs for it, if anything.
  DType left;
  DType right;
  DType accumulator;
  /// The neighbours along the depth that one lane multiplies and adds at once. A panel of the right
  /// operand interleaves that many rows.
  int terms;
  /// Multiply-adds in a cycle: of one lane of a CPU's core, or of a GPU's multiprocessor.
  double rate;
  /// Whether a GPU's whole warp issues it, as on tensor cores.
  bool is_warp_wide = false;

  bool runs_on(const Target& target) const;
  /// Whether it takes operands of these dtypes. A 16-bit float on the right may be widened on the
  /// way.
  bool takes(DType stored_left, DType stored_right) const;
  /// The columns of a panel of packed weights.
  int panel_columns(const Target& target) const;
};

/// Those of the target's back end that take such operands, the highest rate first. If the target
/// has the feature for none of them, they are all listed, since each also spells its arithmetic in
/// plain vector code.
std::vector<const Engine*> engines_for(const Target& target, DType left, DType right);

/// Whether the target has instructions for such operands.
bool has_engine(const Target& target, DType left, DType right);

/// The target's best engine for weights of i8, or null if it has none.
const Engine* int8_engine(const Target& target);

/// What a contiguous run of a left operand must be a multiple of, to suit any of a CPU's engines.
/// It is 0 if none takes that dtype.
int most_terms(DType left);

}  // namespace tilestitch
