#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/sym.h"
#include "tilestitch/dtype.h"

namespace tilestitch::cuda {

/// One pass of a kernel over the GPU. Its function takes the buffers, the sizes, the scratch memory
/// and a `Faults`.
template <class Size>
struct Grid {
  Size blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
};

/// The name of the function for grid number `position`.
std::string function_name(std::size_t position);

/// A batch of matrix products, for cuBLASLt.
template <class Size>
struct LibraryProduct {
  static constexpr int kScratch = -1;
  /// The start of the scratch memory is the library's.
  static constexpr std::int64_t kWorkspaceBytes = 32 << 20;

  struct Matrix {
    int buffer = kScratch;
    DType dtype = DType::f32;
    bool is_row_major = true;
    Size offset = 0;
    Size line_stride = 0;
    Size batch_stride = 0;
  };

  Size batch = 1;
  Size rows = 0;
  Size columns = 0;
  Size depth = 0;
  /// The left operand, the right one, the result, and perhaps a row that is added to each of its.
  std::vector<Matrix> matrices{};
  bool rounds_to_tf32 = false;
};

/// How Hopper's copy engine (TMA) sees a buffer of 16-bit floats. Its encoded form has an address,
/// so that is made at each launch.
template <class Size>
struct TensorMap {
  static constexpr std::size_t kAxes = 5;  ///< The most.
  static constexpr int kBoxWidth = 64;

  struct Axis {
    Size extent = 0;
    Size stride = 0;
  };

  int buffer = 0;
  Size offset = 0;
  std::vector<Axis> axes{};  ///< Along a line, across the lines, and then those of the batch.
  int box_lines = 0;         ///< Of one copy.
};

/// What a GPU does for one launch of a kernel, in this order.
template <class Size>
struct Work {
  /// One at most. The first grid then runs only if the library has no way to do it.
  std::vector<LibraryProduct<Size>> products{};
  std::vector<Grid<Size>> grids{};
  bool can_fault = false;
  std::vector<TensorMap<Size>> tensor_maps{};  ///< The first grid's function also takes these.
};

Work<std::int64_t> evaluate(const Work<Sym>& work, const Bindings& sizes);

}  // namespace tilestitch::cuda
