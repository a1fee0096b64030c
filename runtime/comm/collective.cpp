#include "runtime/comm/collective.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/check.h"
#include "base/number.h"

namespace tilestitch {
namespace {

constexpr std::array<std::string_view, 4> kCollectives{"all_reduce", "all_gather", "reduce_scatter",
                                                       "all_to_all"};
constexpr std::array<std::string_view, 6> kCombiners{"add", "mul",     "max",
                                                     "min", "bit_and", "bit_or"};

template <class Enum, class Names>
std::optional<Enum> find_in(const Names& names, std::string_view name) {
  const auto position = std::ranges::find(names, name) - names.begin();
  return position == std::ssize(names) ? std::nullopt : std::optional(static_cast<Enum>(position));
}

template <class T, class Combine>
void fold_with(const std::vector<const void*>& blocks, const Tensor& result, Combine combine) {
  auto* total = static_cast<T*>(result.raw_data());
  const auto* left = static_cast<const T*>(blocks.front());
  const std::int64_t count = result.numel();
  for (std::size_t block = 1; block < blocks.size(); ++block, left = total) {
    const auto* right = static_cast<const T*>(blocks[block]);
    for (std::int64_t i = 0; i < count; ++i) total[i] = static_cast<T>(combine(left[i], right[i]));
  }
}

template <class T>
void fold_as(Combiner combiner, const std::vector<const void*>& blocks, const Tensor& result) {
  // Integers wrap.
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto with = [&](auto combine) { fold_with<T>(blocks, result, combine); };
  switch (combiner) {
    case Combiner::add: return with([](Wide a, Wide b) { return a + b; });
    case Combiner::mul: return with([](Wide a, Wide b) { return a * b; });
    case Combiner::max: return with([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
    case Combiner::min: return with([](T a, T b) { return a < b || std::isnan(a) ? a : b; });
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    combiner == Combiner::bit_and ? with(std::bit_and<Wide>{}) : with(std::bit_or<Wide>{});
  }
}

/// They are combined in f32, and rounded once.
void fold_halves(Combiner combiner, const std::vector<const void*>& blocks, const Tensor& result) {
  const auto convert_all = [&](const void* from, DType from_type, const Tensor& to) {
    for (std::int64_t i = 0; i < to.numel(); ++i)
      write_element(to.raw_data(), to.dtype(), i, read_element(from, from_type, i));
  };
  const Tensor total = Tensor::empty(result.shape());
  const Tensor next = Tensor::empty(result.shape());
  convert_all(blocks.front(), result.dtype(), total);
  for (std::size_t block = 1; block < blocks.size(); ++block) {
    convert_all(blocks[block], result.dtype(), next);
    fold_as<float>(combiner, {total.raw_data(), next.raw_data()}, total);
  }
  convert_all(total.raw_data(), DType::f32, result);
}

}  // namespace

std::string to_string(Collective kind) {
  return std::string(kCollectives.at(static_cast<int>(kind)));
}
std::string to_string(Combiner combiner) {
  return std::string(kCombiners.at(static_cast<int>(combiner)));
}
std::optional<Collective> find_collective(std::string_view name) {
  return find_in<Collective>(kCollectives, name);
}
std::optional<Combiner> find_combiner(std::string_view name) {
  return find_in<Combiner>(kCombiners, name);
}

void fold(Combiner combiner, const std::vector<const void*>& blocks, const Tensor& result) {
  if (result.numel() == 0) return;
  if (blocks.size() == 1) return void(std::memcpy(result.raw_data(), blocks[0], bytes_in(result)));
  switch (result.dtype()) {
    case DType::boolean: return fold_as<bool>(combiner, blocks, result);
    case DType::u8: return fold_as<std::uint8_t>(combiner, blocks, result);
    case DType::i8: return fold_as<std::int8_t>(combiner, blocks, result);
    case DType::i16: return fold_as<std::int16_t>(combiner, blocks, result);
    case DType::i32: return fold_as<std::int32_t>(combiner, blocks, result);
    case DType::i64: return fold_as<std::int64_t>(combiner, blocks, result);
    case DType::f32: return fold_as<float>(combiner, blocks, result);
    case DType::f64: return fold_as<double>(combiner, blocks, result);
    default: return fold_halves(combiner, blocks, result);
  }
}

void deliver(const Exchange& exchange, std::vector<const void*> operands, std::int64_t member,
             const Tensor& result) {
  const std::int64_t bytes = bytes_in(result) / (gathers(exchange.kind) ? std::ssize(operands) : 1);
  for (const void*& it : operands)
    it = static_cast<const char*>(it) + (scatters(exchange.kind) ? member * bytes : 0);
  if (reduces(exchange.kind)) return fold(exchange.combiner, operands, result);
  for (std::int64_t rank = 0; rank < std::ssize(operands); ++rank) {
    std::memcpy(static_cast<char*>(result.raw_data()) + rank * bytes, operands[rank], bytes);
  }
}

}  // namespace tilestitch
