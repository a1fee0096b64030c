#include "runtime/engine.h"

#include <algorithm>
#include <array>

#include "base/number.h"

namespace tilestitch {
namespace {

/// A CPU's rates are those of a core with two vector units, and a GPU's are an A100's. Of those for
/// integers, the first that a target has is its best.
const auto& all_engines() {
  using enum DType;
  using enum BackendId;
  static constexpr auto kEngines = std::to_array<Engine>({
      {"Fma", "engines/fma", kCpu, "", f32, f32, f32, 1, 2},
      {"Fma", "engines/fma", kCpu, "", f64, f64, f64, 1, 2},
      {"Avx512Bf16", "engines/avx512_bf16", kCpu, "+avx512bf16", bf16, bf16, f32, 2, 4},
      {"Vnni", "engines/vnni", kCpu, "+avx512vnni", u8, i8, i32, 4, 8},
      {"Vnni", "engines/vnni", kCpu, "+avxvnni", u8, i8, i32, 4, 8},
      {"Madd", "engines/madd", kCpu, "+avx512bw", i16, i8, i32, 2, 2},
      {"Madd", "engines/madd", kCpu, "+avx2", i16, i8, i32, 2, 3},
      {"OnThreads", "matmul", kCuda, "", f32, f32, f32, 1, 64},
      {"OnThreads", "matmul", kCuda, "", f64, f64, f64, 1, 32},
      {"OnTensorCores", "matmul", kCuda, "+tf32", f32, f32, f32, 1, 512, true},
      {"OnTensorCores", "matmul", kCuda, "", f16, f16, f32, 1, 1024, true},
      {"OnTensorCores", "matmul", kCuda, "", bf16, bf16, f32, 1, 1024, true},
  });
  return kEngines;
}

}  // namespace

bool Engine::runs_on(const Target& target) const {
  return backend == target.backend && (feature.empty() || target.has(feature));
}

bool Engine::takes(DType stored_left, DType stored_right) const {
  return left == stored_left && (right == stored_right || right == math_type(stored_right));
}

int Engine::panel_columns(const Target& target) const {
  return target.panel_vectors() * target.lanes(bytes_of(accumulator));
}

std::vector<const Engine*> engines_for(const Target& target, DType left, DType right) {
  const bool has_some = has_engine(target, left, right);
  std::vector<const Engine*> found;
  for (const Engine& it : all_engines()) {
    if (it.takes(left, right) && (has_some ? it.runs_on(target) : it.backend == target.backend))
      found.push_back(&it);
  }
  // An engine that two features give has two rows.
  found.erase(std::ranges::unique(found, {}, &Engine::name).begin(), found.end());
  std::ranges::stable_sort(found, std::greater{}, &Engine::rate);
  return found;
}

bool has_engine(const Target& target, DType left, DType right) {
  return std::ranges::any_of(
      all_engines(), [&](const Engine& it) { return it.runs_on(target) && it.takes(left, right); });
}

const Engine* int8_engine(const Target& target) {
  for (const Engine& it : all_engines()) {
    if (it.right == DType::i8 && it.runs_on(target)) return &it;
  }
  return nullptr;
}

int most_terms(DType left) {
  int most = 0;
  for (const Engine& it : all_engines()) {
    if (it.backend == BackendId::kCpu && it.left == left) most = std::max(most, it.terms);
  }
  return most;
}

}  // namespace tilestitch
