// Which element of a matrix each lane holds, by the formulas of the PTX ISA.
#pragma once

namespace simulator::fragments {

struct Place {
  int row;
  int column;
};

// The ISA splits a warp into eight groups of four lanes.
constexpr int group(int lane) { return lane / 4; }
constexpr int member(int lane) { return lane % 4; }

/// Element `i` of a lane's part of mma.m16n8's A. A register has `packed` elements.
constexpr Place in_a(int lane, int i, int packed) {
  const int word = i / packed;
  return {group(lane) + 8 * (word % 2), (member(lane) + 4 * (word / 2)) * packed + i % packed};
}

/// The row is along the depth.
constexpr Place in_b(int lane, int i, int packed) {
  return {(member(lane) + 4 * (i / packed)) * packed + i % packed, group(lane)};
}

constexpr Place in_c(int lane, int i) {
  return {group(lane) + 8 * (i / 2), 2 * member(lane) + i % 2};
}

/// One half of the register that ldmatrix fills from an 8 by 8 matrix.
constexpr Place in_loaded(int lane, int half, bool is_transposed) {
  const int along = 2 * member(lane) + half;
  return is_transposed ? Place{along, group(lane)} : Place{group(lane), along};
}

/// The lane that gives the address of a row of one of ldmatrix's matrices.
constexpr int addressing_lane(int matrix, int row) { return 8 * matrix + row; }

}  // namespace simulator::fragments
