#pragma once

#include <dlfcn.h>

#include "runtime/cuda/driver.h"
#include "tests/simulator/control.h"
#include "tests/support/public.h"

namespace tilestitch::test {

/// If not, it says why the test is skipped.
bool has_gpus(int count = 1);
bool has_simulator();

/// A function of control.h.
template <class Function>
Function* control(Function* /*declared*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(cuda::driver::library().handle(), name));
}
#define SIMULATOR(name) \
  control(static_cast<decltype(&simulator_##name)>(nullptr), "simulator_" #name)

SimulatorCounters counters();

/// Gives the simulator these traits while it lives. A real GPU has its own.
class WithTraits {
 public:
  explicit WithTraits(const SimulatorTraits& traits) {
    if (SIMULATOR(traits) != nullptr) *SIMULATOR(traits)() = traits;
  }
  ~WithTraits() {
    if (SIMULATOR(traits) != nullptr) *SIMULATOR(traits)() = {};
  }
  WithTraits(const WithTraits&) = delete;
  WithTraits& operator=(const WithTraits&) = delete;
};

Settings gpu_settings();
Options gpu_options();
inline Tensor on_gpu(const Tensor& tensor) { return tensor.to(Device::cuda()); }

/// Eighths from -2 to 2, times `scale`.
Tensor noise(const Sizes& shape, float scale = 1);

/// Times GPU_SAMPLES, if that is in the environment.
int scaled_samples(int samples);

/// Checks the graph against the interpreter, with scaled_samples() random configs for each kernel.
void check_sampled(const Graph& graph, int samples, const std::vector<Bindings>& sizes = {{}},
                   double tolerance = kTolerance, const Target& target = find_target("cuda"));

/// For the kernels that have this knob, picks a random one of the configs that `suits` takes, of
/// which there must be some.
using Predicate = std::function<bool(const codegen::Config&)>;
Chooser where(std::string_view knob, Predicate suits);

}  // namespace tilestitch::test
