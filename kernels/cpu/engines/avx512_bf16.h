// Products of bf16 numbers, two at a time. A lane holds two neighbours along the depth.
#pragma once

#include "kernels/cpu/pack.h"

namespace ts {

struct Avx512Bf16 {
  static constexpr int kTerms = 2;
  template <class T>
  using Lane = u32;

  TS_INLINE static Vec<u32> load_left(const bf16* from) { return load_as<u32>(from); }

  TS_INLINE static Vec<u32> load_right(const u32* from) { return load(from); }

  TS_INLINE static Vec<f32> multiply_add(Vec<f32> sum, Vec<u32> a, Vec<u32> b) {
#if defined(__AVX512BF16__) && TS_LANES == 16
    using Pairs = __bf16 __attribute__((vector_size(64)));
    return __builtin_ia32_dpbf16ps_512(sum, __builtin_bit_cast(Pairs, a),
                                       __builtin_bit_cast(Pairs, b));
#else
    sum += reinterpret<f32>(a & 0xFFFF0000) * reinterpret<f32>(b & 0xFFFF0000);
    return sum + reinterpret<f32>(a << 16) * reinterpret<f32>(b << 16);
#endif
  }

  /// Rows 2n and 2n + 1 become one row of pairs. A last row pairs with zeros.
  TS_INLINE static void pack_panel(Matrix<bf16> from, i64 rows, i64 columns, u32* to, i64 width) {
    if (from.row_stride == 1 && from.column_stride % 2 == 0 && rows % 2 == 0) {
      const Matrix<u32> pairs{reinterpret_cast<const u32*>(from.data), 1, from.column_stride / 2};
      return pack(pairs, rows / 2, columns, to, width);
    }
    const Matrix<u16> bits = from.as_stored();
    for (i64 row = 0; row < rows; row += 2) {
      for (i64 column = 0; column < width; column += kLanes) {
        const auto part = [&](i64 at) TS_LAMBDA {
          if (at == rows) return splat<u16>(0);
          if (from.column_stride == 1 && columns == width) return load(bits.at(at, column));
          return load_spaced(bits.at(at, column), from.column_stride,
                             first_lanes(columns - column));
        };
        store(to + row / 2 * width + column, paired(part(row), part(row + 1)));
      }
    }
  }
};

}  // namespace ts
