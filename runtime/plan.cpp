#include "runtime/plan.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"

namespace tilestitch {

std::vector<int> inputs_in_use(const Plan& plan) {
  std::set<int> used(plan.outputs.begin(), plan.outputs.end());
  for (const Plan::Update& update : plan.updates) used.insert(update.source);
  for (const Plan::Step& step : plan.steps) {
    if (const auto* action = std::get_if<Plan::Action>(&step)) {
      used.insert(action->operands.begin(), action->operands.end());
      continue;
    }
    for (const Plan::Launch& launch : std::get<Plan::Subgraph>(step).launches)
      used.insert(launch.buffers.begin(), launch.buffers.end());
  }
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(plan.inputs); ++i) {
    if (used.contains(plan.inputs[i])) positions.push_back(i);
  }
  return positions;
}

void measure_sizes(const Shape& wanted, const Shape& planned, const Tensor& actual,
                   Bindings& symbols) {
  for (std::size_t axis = 0; axis < std::min(planned.size(), actual.shape().size()); ++axis) {
    if (std::ranges::count(wanted, planned[axis]) > 0) {
      symbols[planned[axis].name()] = actual.shape()[axis];
    }
  }
}

std::string size_parameter(std::size_t position) { return fmt::format("n{}", position); }

Bindings bind_size_parameters(const std::vector<std::int64_t>& sizes) {
  Bindings bindings;
  for (std::size_t i = 0; i < sizes.size(); ++i) bindings[size_parameter(i)] = sizes[i];
  return bindings;
}

std::string to_string(Plan::Action::Kind kind) {
  constexpr std::array kNames{"extern", "measure", "check", "cond", "loop", "start", "await"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string to_string(const Plan& plan) {
  constexpr std::array kStorages{"input", "constant", "arena", "host", "result"};
  const auto names = [](const std::vector<int>& buffers) {
    return join(buffers, ", ", [](int buffer) { return fmt::format("b{}", buffer); });
  };
  std::string text;
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Plan::Buffer& buffer = plan.buffers[i];
    text += fmt::format(
        "b{}: {} {}\n", i, kStorages.at(static_cast<std::size_t>(buffer.storage)),
        buffer.opaque ? "opaque"
                      : fmt::format("{}{} strides={}", buffer.dtype, buffer.shape, buffer.strides));
  }
  for (const Plan::Step& step : plan.steps) {
    if (const auto* action = std::get_if<Plan::Action>(&step)) {
      text += fmt::format("{} {}({}) -> {}\n", action->kind, action->text, names(action->operands),
                          names(action->results));
      continue;
    }
    const auto& [label, launches] = std::get<Plan::Subgraph>(step);
    text += label + ":\n";
    for (const Plan::Launch& launch : launches) {
      text +=
          fmt::format("  launch kernel{}({}) sizes={}{}{}\n", launch.kernel, names(launch.buffers),
                      launch.sizes, launch.joins_previous ? " joined" : "",
                      launch.streamed == Plan::kNone ? "" : " streams=" + names({launch.streamed}));
    }
  }
  for (const auto& [input, source] : plan.updates) {
    text += fmt::format("update b{} from b{}\n", plan.inputs[input], source);
  }
  return text + fmt::format("return {}\n", names(plan.outputs));
}

}  // namespace tilestitch
