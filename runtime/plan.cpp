#include "runtime/plan.h"

#include <array>

#include "base/text.h"

namespace tilestitch {

std::string size_parameter(std::size_t position) { return fmt::format("n{}", position); }

Bindings bind_size_parameters(const std::vector<std::int64_t>& sizes) {
  Bindings bindings;
  for (std::size_t i = 0; i < sizes.size(); ++i) bindings[size_parameter(i)] = sizes[i];
  return bindings;
}

std::string to_string(const Plan& plan) {
  constexpr std::array kHomes{"input", "constant", "arena", "host", "result"};
  const auto names = [](const std::vector<int>& buffers) {
    return join(buffers, ", ", [](int buffer) { return fmt::format("b{}", buffer); });
  };
  std::string text;
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Plan::Buffer& buffer = plan.buffers[i];
    text += fmt::format(
        "b{}: {} {}\n", i, kHomes.at(static_cast<std::size_t>(buffer.home)),
        buffer.opaque ? "opaque"
                      : fmt::format("{}{} strides={}", buffer.dtype, buffer.shape, buffer.strides));
  }
  for (const Plan::Step& step : plan.steps) {
    if (const auto* launch = std::get_if<Plan::Launch>(&step)) {
      text += fmt::format("launch kernel{}({}) sizes={}\n", launch->kernel, names(launch->buffers),
                          launch->sizes);
    } else {
      const auto& call = std::get<Plan::Extern>(step);
      text += fmt::format("extern {}({}) -> {}\n", call.name, names(call.operands),
                          names(call.results));
    }
  }
  return text + fmt::format("return {}\n", names(plan.outputs));
}

}  // namespace tilestitch
