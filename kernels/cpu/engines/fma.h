// The engine that every CPU has: a vector's multiply-add. Any other engine has the same members.
#pragma once

#include "kernels/cpu/pack.h"

namespace ts {

struct Fma {
  /// How far into the depth one multiply-add goes.
  static constexpr int kTerms = 1;
  /// What a lane of a panel holds, for elements of this type.
  template <class T>
  using Lane = T;

  /// What one multiply-add takes of the left operand, in every lane.
  template <class T>
  TS_INLINE static Vec<T> load_left(const T* from) {
    return *from;
  }

  /// Decodes a vector of a panel. 16-bit floats and bytes are widened.
  template <class T>
  TS_INLINE static auto load_right(const T* from) {
    return load(from);
  }
  TS_INLINE static Vec<f32> load_right(const i8* from) { return convert<f32>(load(from)); }

  template <class V>
  TS_INLINE static V multiply_add(V sum, V a, V b) {
    return a * b + sum;
  }

  /// Lays a part of the right operand out as a panel.
  template <class S, class T>
  TS_INLINE static void pack_panel(Matrix<S> from, i64 rows, i64 columns, T* to, i64 width) {
    pack(from, rows, columns, to, width);
  }
};

}  // namespace ts
