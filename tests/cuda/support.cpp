#include "tests/cuda/support.h"

#include <cstdlib>
#include <iostream>
#include <random>

#include "codegen/cuda/nvrtc.h"
#include "compiler/passes/passes.h"

namespace tilestitch::test {
namespace {

std::size_t below(std::size_t bound) {
  static std::mt19937 random(7);
  return random() % bound;
}

bool skip_because(const std::string& reason) {
  std::cout << "SKIPPED: " << reason << '\n';
  return false;
}

}  // namespace

bool has_gpus(int count) {
  if (const char* folder = std::getenv("GPU_CHECK_EVIDENCE")) setenv("TILESTITCH_DUMP", folder, 0);
  if (!codegen::cuda::nvrtc_is_available()) return skip_because("NVRTC is not installed");
  if (cuda_device_count() == 0)
    return skip_because("there is no GPU, nor the CUDA toolkit that the simulator is built with");
  return cuda_device_count() >= count || skip_because("there are too few GPUs");
}

bool has_simulator() {
  return has_gpus() &&
         (SIMULATOR(read_counters) != nullptr || skip_because("it needs the simulator"));
}

SimulatorCounters counters() {
  SimulatorCounters all{};
  SIMULATOR(read_counters)(&all);
  return all;
}

Settings gpu_settings() {
  Settings settings = plain_settings();
  settings.target = "cuda";
  settings.dump = resolve({}).dump;
  return settings;
}

Options gpu_options() {
  Options all = options();
  all.target = "cuda";
  return all;
}

Tensor noise(const Sizes& shape, float scale) {
  const Tensor tensor = Tensor::empty(shape);
  std::generate_n(tensor.data(), tensor.numel(),
                  [&] { return (static_cast<float>(below(33)) / 8 - 2) * scale; });
  return tensor;
}

int scaled_samples(int samples) {
  const char* factor = std::getenv("GPU_SAMPLES");
  return factor != nullptr ? samples * std::stoi(factor) : samples;
}

void check_sampled(const Graph& graph, int samples, const std::vector<Bindings>& sizes,
                   double tolerance, const Target& target) {
  const Graph narrow = ir::narrow_products(graph, Precision::full, target);
  for (int sample = 0; sample < scaled_samples(samples); ++sample) {
    check_with_configs(
        narrow, target, [](const auto& space) { return space[below(space.size())]; }, sizes,
        tolerance);
  }
}

Chooser where(std::string_view knob, Predicate suits) {
  return [knob, suits = std::move(suits)](std::vector<codegen::Config> space) {
    if (std::ranges::none_of(space, [&](const auto& it) { return it.knob(knob).has_value(); }))
      return space.front();
    INFO("the first config is " << to_string(space.front()));
    std::erase_if(space, std::not_fn(suits));
    REQUIRE_FALSE(space.empty());
    return space[below(space.size())];
  };
}

}  // namespace tilestitch::test
