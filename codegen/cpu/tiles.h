#pragma once

#include <set>
#include <string>
#include <vector>

#include "codegen/problem.h"
#include "runtime/engine.h"

// The register tiles and cache blocks that products and attention are cut into.
namespace tilestitch::codegen::cpu {

struct RegisterTile {
  int rows = 1;
  int vectors = 1;
  /// Then a turn of its loop is a group of four-bit weights, which never reach memory as bytes.
  bool decodes_nibbles = false;

  /// The steps along the depth in one turn of its loop.
  int unroll(const Engine& engine) const;
  /// Its type in kernels/cpu/tile.h, for `total` rows that are taken `block` at a time.
  std::string type(const Engine& engine, const Sym& total, std::int64_t block,
                   const Sym& depth) const;

  bool operator==(const RegisterTile&) const = default;
};

/// The tallest tile of each width that fits the registers, and those that divide `rows` evenly.
std::vector<RegisterTile> register_tiles(const Target& target, const Engine& engine,
                                         std::int64_t rows);

/// One panel of a product, `rows` high and `depth` lanes deep.
double panel_cycles(const Engine& engine, RegisterTile tile, double rows, double depth);

/// Block sizes that cut `total` into equal parts no larger than each of the `limits`.
std::set<std::int64_t> even_blocks(const Sym& total, const Problem& problem, std::int64_t multiple,
                                   std::initializer_list<std::int64_t> limits);

}  // namespace tilestitch::codegen::cpu
