#include "runtime/cpu/copy.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "base/number.h"

namespace tilestitch {
namespace {

/// The two innermost loops of a copy, which move `bytes` at each step.
struct Plane {
  CopyAxis inner;
  CopyAxis outer;
  std::int64_t bytes = 0;
  std::int64_t strip = 0;  ///< The inner steps to take before the outer loop moves on.
};

/// `kBytes` is 0 for a size that is known only at run time.
template <std::size_t kBytes>
void copy_plane(const Plane& plane, const char* from, char* to) {
  const auto [inner, outer, bytes, strip] = plane;
  for (std::int64_t first = 0; first < inner.size; first += strip) {
    const std::int64_t last = std::min(first + strip, inner.size);
    for (std::int64_t j = 0; j < outer.size; ++j) {
      for (std::int64_t i = first; i < last; ++i) {
        std::memcpy(to + j * outer.to + i * inner.to, from + j * outer.from + i * inner.from,
                    kBytes != 0 ? kBytes : bytes);
      }
    }
  }
}

auto* plane_copier(std::int64_t bytes) {
  switch (bytes) {
    case 1: return &copy_plane<1>;
    case 2: return &copy_plane<2>;
    case 4: return &copy_plane<4>;
    case 8: return &copy_plane<8>;
    default: return &copy_plane<0>;
  }
}

void copy_planes(const Plane& plane, std::span<const CopyAxis> axes, const char* from, char* to) {
  if (axes.empty()) return plane_copier(plane.bytes)(plane, from, to);
  const CopyAxis& axis = axes.back();
  for (std::int64_t i = 0; i < axis.size; ++i) {
    copy_planes(plane, axes.first(axes.size() - 1), from + i * axis.from, to + i * axis.to);
  }
}

/// Takes the axis that writes in order, and the one that comes nearest to reading in order.
Plane take_plane(std::vector<CopyAxis>& axes, std::int64_t bytes) {
  // A transposition reads a cache line for each step of a strip. They must stay in the cache.
  constexpr std::int64_t kStrip = 32;
  constexpr std::int64_t kShortestLoop = 8;
  const auto take = [&](auto at) {
    if (at == axes.end()) return CopyAxis{};
    const CopyAxis axis = *at;
    axes.erase(at);
    return axis;
  };
  if (!axes.empty() && axes[0].from == bytes && axes[0].to == bytes) {
    bytes *= take(axes.begin()).size;
  }
  const auto reach = [](const CopyAxis& it) { return std::abs(it.from); };
  const CopyAxis inner = take(axes.begin());
  const CopyAxis outer = take(std::ranges::min_element(axes, {}, reach));
  if (inner.size < std::min(kShortestLoop, outer.size)) return {outer, inner, bytes, 8 * kStrip};
  const bool transposes = outer.size > 1 && reach(outer) < reach(inner);
  return {inner, outer, bytes, transposes ? kStrip : inner.size};
}

}  // namespace

std::vector<CopyAxis> copy_axes(const Tensor& from, const Tensor& to) {
  const std::int64_t bytes = bytes_of(from.dtype());
  std::vector<CopyAxis> all;
  for (std::size_t i = 0; i < from.shape().size(); ++i) {
    const CopyAxis axis{from.shape()[i], from.strides()[i] * bytes, to.strides()[i] * bytes};
    if (axis.size > 1 && axis.to != 0) all.push_back(axis);
  }
  std::ranges::sort(all, {}, [](const CopyAxis& it) { return std::abs(it.to); });
  std::vector<CopyAxis> merged;
  for (const CopyAxis& axis : all) {
    const CopyAxis inner = merged.empty() ? CopyAxis{} : merged.back();
    if (axis.from == inner.from * inner.size && axis.to == inner.to * inner.size) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back(axis);
    }
  }
  return merged;
}

void copy_on_host(const Tensor& from, const Tensor& to) {
  std::vector<CopyAxis> axes = copy_axes(from, to);
  const Plane plane = take_plane(axes, bytes_of(from.dtype()));
  copy_planes(plane, axes, static_cast<const char*>(from.raw_data()),
              static_cast<char*>(to.raw_data()));
}

}  // namespace tilestitch
