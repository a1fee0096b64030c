// Turns a function of one lane's values into an instruction for a warp.
#pragma once

#include <utility>

#include "ptx/types.h"
#include "ptx/warp.h"

namespace simulator {

template <class T>
T lane_value(const std::byte* row, int lane) {
  if constexpr (std::is_same_v<T, bool>) {
    return (*reinterpret_cast<const Mask*>(row) & 1U << lane) != 0;
  } else {
    const auto word = reinterpret_cast<const Warp::Word<T>*>(row)[lane];
    if constexpr (std::is_class_v<T>) {
      return T{u16(word)};
    } else if constexpr (std::is_integral_v<T>) {
      return T(word);
    } else {
      return std::bit_cast<T>(word);
    }
  }
}

template <class T>
Warp::Word<T> to_word(T value) {
  if constexpr (std::is_class_v<T>) {
    return value.bits;
  } else if constexpr (std::is_integral_v<T>) {
    return Warp::Word<T>(value);
  } else {
    return std::bit_cast<Warp::Word<T>>(value);
  }
}

template <class Word>
using Row = std::array<Word, kLanes>;

template <class Word>
[[gnu::noinline]] void blend_row(Word* to, const Row<Word>& from, Mask lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const Word chosen = -Word(lanes >> lane & 1);
    to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
  }
}

template <class Word>
void store_row(const Warp& warp, Slot slot, const Row<Word>& values, Mask lanes) {
  if (lanes == kAllLanes) {
    std::memcpy(warp.row<Word>(slot), &values, sizeof(values));
  } else {
    blend_row(warp.row<Word>(slot), values, lanes);
  }
}

/// Slot 0 gets the function of the other slots. So that the loop vectorises it covers idle lanes
/// too, and the function must not trap on any value.
template <class Function, class Out, class... In>
void lanewise(Warp& warp, const Instruction& instruction, Mask lanes) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    const std::array<const std::byte*, sizeof...(I)> rows = {warp.registers +
                                                             instruction.slots[I + 1]...};
    if constexpr (std::is_same_v<Out, bool>) {
      Mask result = 0;
      for (int lane = 0; lane < kLanes; ++lane) {
        result |= Mask(Function{}(lane_value<In>(rows[I], lane)...)) << lane;
      }
      warp.set_predicate(instruction.slots[0], result, lanes);
    } else {
      Row<Warp::Word<Out>> result;
      for (int lane = 0; lane < kLanes; ++lane) {
        result[lane] = to_word<Out>(Function{}(lane_value<In>(rows[I], lane)...));
      }
      store_row(warp, instruction.slots[0], result, lanes);
    }
  }(std::index_sequence_for<In...>{});
}

}  // namespace simulator
