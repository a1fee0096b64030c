#pragma once

#include <string>
#include <vector>

#include "codegen/cpu/prefetch.h"
#include "codegen/expressions.h"

namespace tilestitch::codegen::cpu {

/// Writes a kernel's stages as vector code. Every value is a vector: one that does not vary with
/// the vector loop has the same number in each lane, and is computed outside that loop.
class StageWriter {
 public:
  /// With `across_rows` the lanes of a vector are different rows, and not elements of one row.
  StageWriter(Writer& out, const Kernel& kernel, bool across_rows, int lanes);

  /// All stages of one row, with vectors along each stage's last loop.
  void write_row();
  /// All stages of the rows from `begin` up to `end` in the last outer loop, a row to a lane.
  /// If the loop `down` walks a tile of such runs, the next ones are prefetched.
  void write_rows(std::string_view begin, std::string_view end, const RowsAhead& ahead = {});

 private:
  void write_stage(const fusion::Stage& stage);
  void open_loops(const Shape& loops);
  void open_vector_loop(const Sym& loop, std::string_view begin, std::string_view end);
  void declare_accumulator(int id, const fusion::Stage& stage);
  void write(int id);

  std::string expression(int id) const;
  std::string in_range_text(const Instruction& it) const;
  std::string lanes_text(const Instruction& it) const;
  bool varies(const Atom& variable) const;
  bool varies(const Sym& index) const;
  std::string vector_index(const Sym& index) const;

  /// How an access lies across the lanes.
  struct Address {
    enum class Form : std::uint8_t { single, consecutive, spaced, scattered };

    Form form;
    std::string pointer;  ///< Of lane 0, or of the buffer if the lanes are scattered.
    std::string offsets;  ///< From the buffer, for each lane.
    std::string stride{};
  };
  Address address_of(const Instruction& it) const;
  std::string load_text(const Instruction& it) const;
  std::string store_text(const Instruction& it) const;

  Writer& out_;
  const Kernel& kernel_;
  bool across_rows_;
  int lanes_;
  Sym vector_loop_;  ///< The variable of the vector loop that is open, or 0.
  std::vector<bool> inner_;
  std::vector<bool> varying_;
  std::vector<std::string_view> stand_ins_;
  std::vector<bool> written_;
};

}  // namespace tilestitch::codegen::cpu
