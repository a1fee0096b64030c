#include "runtime/engine.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/number.h"

namespace tilestitch {
namespace {

/// A CPU's rates are those of a core with two vector units, and a GPU's are an A100's. AMX's are
/// what its loads allow. Of the engines for integers, the first that a target has is its best.
const auto& all_engines() {
  using enum DType;
  using enum BackendId;
  static constexpr auto kEngines = std::to_array<Engine>({
      {"Fma", "engines/fma", kCpu, "", f32, f32, f32, 1, 2},
      {"Fma", "engines/fma", kCpu, "", f64, f64, f64, 1, 2},
      {"AmxSplit", "engines/amx", kCpu, "+amx-bf16", f32, f32, f32, 2, 5.5, true, 2},
      {"AmxBf16", "engines/amx", kCpu, "+amx-bf16", bf16, bf16, f32, 2, 13, true},
      // Only AMD has SSE4A. Intel's cores take longer over these than over FMA.
      {"Avx512Bf16", "engines/avx512_bf16", kCpu, "+avx512bf16 +sse4a", bf16, bf16, f32, 2, 4},
      {"Avx512Bf16", "engines/avx512_bf16", kCpu, "+avx512bf16", bf16, bf16, f32, 2, 1.3},
      {"AmxInt8", "engines/amx", kCpu, "+amx-int8", u8, i8, i32, 4, 21, true},
      {"Vnni", "engines/vnni", kCpu, "+avx512vnni", u8, i8, i32, 4, 8},
      {"Vnni", "engines/vnni", kCpu, "+avxvnni", u8, i8, i32, 4, 8},
      {"Dot", "engines/dot", kCpu, "+dotprod", i8, i8, i32, 4, 8},
      {"Maddubs", "engines/maddubs", kCpu, "+avx512bw", u8, i8, i32, 4, 2.7, false, 1, true},
      {"Maddubs", "engines/maddubs", kCpu, "+avx2", u8, i8, i32, 4, 4, false, 1, true},
      {"Madd", "engines/madd", kCpu, "+avx512bw", i16, i8, i32, 2, 2},
      {"Madd", "engines/madd", kCpu, "+avx2", i16, i8, i32, 2, 3},
      {"OnThreads", "matmul", kCuda, "", f32, f32, f32, 1, 64},
      {"OnThreads", "matmul", kCuda, "", f64, f64, f64, 1, 32},
      {"OnTensorCores", "matmul", kCuda, "+tf32", f32, f32, f32, 1, 512, true},
      {"OnTensorCores", "matmul", kCuda, "", f16, f16, f32, 1, 1024, true},
      {"OnTensorCores", "matmul", kCuda, "", bf16, bf16, f32, 1, 1024, true},
      {"SplitOnTensorCores", "matmul", kCuda, "", f32, f32, f32, 1, 170, true, 2},
      {"OnIntegerCores", "integer_matmul", kCuda, "", i8, i8, i32, 4, 2048, true},
  });
  return kEngines;
}

}  // namespace

bool Engine::runs_on(const Target& target) const {
  const auto is_there = [&](auto word) { return target.has({word.begin(), word.end()}); };
  return backend == target.backend &&
         std::ranges::all_of(std::views::split(features, ' '), is_there);
}

bool Engine::takes(DType stored_left, DType stored_right) const {
  const bool widens = is_half(stored_right) || stored_right == DType::i8;
  return left == stored_left && (right == stored_right || (widens && right == DType::f32));
}

int Engine::panel_columns(const Target& target) const {
  constexpr int kOfWarp = 32;  // A word of each makes a line of a GPU's cache.
  if (backend == BackendId::kCuda) return kOfWarp;
  return (has_tiles ? kTilesAcross : target.panel_vectors()) * target.lanes(bytes_of(accumulator));
}

std::vector<const Engine*> engines_for(const Target& target, DType left, DType right, int parts,
                                       bool has_small_weights) {
  std::vector<const Engine*> found;
  for (const Engine& it : all_engines()) {
    if (it.backend == target.backend && it.takes(left, right) && it.parts == parts &&
        (has_small_weights || !it.needs_small_weights))
      found.push_back(&it);
  }
  const auto runs = [&](const Engine* it) { return it->runs_on(target); };
  const bool has_some = std::ranges::any_of(found, runs);
  std::erase_if(found, [&](const Engine* it) { return has_some ? !runs(it) : it->has_tiles; });
  // An engine that several features give has a row for each.
  found.erase(std::ranges::unique(found, {}, &Engine::name).begin(), found.end());
  std::ranges::stable_sort(found, std::greater{}, &Engine::rate);
  return found;
}

const Engine* faster_than_f32(const Target& target, DType dtype, int parts) {
  const auto engines = engines_for(target, dtype, dtype, parts);
  const double to_beat = engines_for(target, DType::f32, DType::f32).front()->rate;
  const bool is_faster =
      !engines.empty() && engines[0]->runs_on(target) && engines[0]->rate > to_beat;
  return is_faster ? engines[0] : nullptr;
}

const Engine* float_engine(const Target& target, Precision precision) {
  if (precision == Precision::full) return nullptr;
  return precision == Precision::high ? faster_than_f32(target, DType::f32, 2)
                                      : faster_than_f32(target, DType::bf16);
}

const Engine* int8_engine(const Target& target, bool has_small_weights) {
  for (const Engine& it : all_engines()) {
    if (it.right == DType::i8 && it.runs_on(target) &&
        (has_small_weights || !it.needs_small_weights))
      return &it;
  }
  return nullptr;
}

int most_terms(DType left) {
  int most = 0;
  for (const Engine& it : all_engines()) {
    if (it.backend == BackendId::kCpu && it.left == left && it.parts == 1)
      most = std::max(most, it.terms);
  }
  return most;
}

}  // namespace tilestitch
