#pragma once

#include "codegen/writer.h"
#include "compiler/fusion/kernel.h"

namespace tilestitch::codegen::cpu {

/// For the vector loop of a stage. A core that computes leaves the memory idle, so the costliest
/// stage fetches for the others: this row for the later ones, and the next row for the earlier.
/// A vector holds this many `rows`.
void write_row_prefetches(Writer& out, const fusion::Kernel& kernel, const fusion::Stage& stage,
                          int rows);

/// How far ahead to fetch, in a loop that walks `down` a tile.
struct RowsAhead {
  Sym down;
  int rows = 0;
};

/// For the vector loop of a map or an epilogue, whose rows are short runs of memory.
void write_tile_prefetches(Writer& out, const fusion::Kernel& kernel, const RowsAhead& ahead);

}  // namespace tilestitch::codegen::cpu
