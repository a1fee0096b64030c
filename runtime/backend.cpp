#include "runtime/backend.h"

#include <algorithm>

namespace tilestitch {
namespace {

constexpr ByBackend<Backend> kBackends{TILESTITCH_BACKENDS};

}  // namespace

std::span<const std::reference_wrapper<const Backend>> backends() { return kBackends; }

const Backend& backend_of(const Target& target) {
  return kBackends[static_cast<int>(target.backend)];
}

const Backend& backend_of(Device device) {
  return *std::ranges::find_if(kBackends, [&](const Backend& it) { return it.owns(device); });
}

Tensor kept_on(Device device, const Tensor& tensor) {
  return backend_of(device).for_any_caller(device,
                                           [&] { return std::vector{tensor.to(device)}; })[0];
}

}  // namespace tilestitch
