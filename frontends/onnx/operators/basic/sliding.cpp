#include "frontends/onnx/operators/basic/sliding.h"

#include <algorithm>

#include "base/check.h"

namespace tilestitch::onnx {

Shape spatial_shape(Value x) {
  expect_rank(x, 3);
  return {x.shape().begin() + 2, x.shape().end()};
}

std::int64_t groups_of(const Call& call) {
  const std::int64_t groups = call.integer("group", 1);
  if (groups < 1) fail("it cannot have {} groups", groups);
  return groups;
}

ops::Sliding stated_sliding(const Call& call, const Shape& window) {
  const auto list = [&](const char* name, std::size_t each, std::int64_t least) {
    Axes given = call.integers(name, Axes{});
    if (given.empty()) given.assign(each * window.size(), least);
    if (given.size() != each * window.size() ||
        std::ranges::any_of(given, [&](std::int64_t it) { return it < least; }))
      fail("the {} {} do not suit a window of {}", name, bracketed(given), window);
    return given;
  };
  if (window.empty() ||
      std::ranges::any_of(window, [](const Sym& it) { return provably_at_most(it, 0); }))
    fail("a window cannot have the shape {}", window);
  const Shape pads = to_shape(list("pads", 2, 0));
  const auto middle = pads.begin() + std::ssize(window);
  return {
      list("strides", 1, 1), {pads.begin(), middle}, {middle, pads.end()}, list("dilations", 1, 1)};
}

ops::Sliding sliding_over(const Call& call, Value x, const Shape& window) {
  expect_rank(x, std::ssize(window) + 2, std::ssize(window) + 2);
  ops::Sliding sliding = stated_sliding(call, window);
  const auto padding = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (std::size_t i = 0; padding != "NOTSET" && i < window.size(); ++i) {
    const Sym& extent = x.shape()[2 + i];
    const Sym reach = (ceil_div(extent, sliding.steps[i]) - 1) * sliding.steps[i] +
                      (window[i] - 1) * sliding.dilation[i] + 1;
    const Sym total = padding == "VALID" ? 0 : max(reach - extent, 0);
    sliding.before[i] = padding == "SAME_LOWER" ? ceil_div(total, 2) : floor_div(total, 2);
    sliding.after[i] = total - sliding.before[i];
  }
  return sliding.over(x, window, padding == "NOTSET" && call.flag("ceil_mode"));
}

}  // namespace tilestitch::onnx
