#include "device/machine.h"

#include <cstdlib>

namespace simulator {
namespace {

double setting(const char* name, double fallback) {
  const char* text = std::getenv(name);
  return text && *text != 0 ? std::strtod(text, nullptr) : fallback;
}

Machine* make_machine() {
  auto* made = new Machine;
  const int count = int(setting("TILESTITCH_SIMULATOR_GPUS", 2));
  for (int i = 0; i < count; ++i) made->gpus.push_back({.ordinal = i});
  made->injected_nccl_errors.resize(made->gpus.size());
  made->arch = int(setting("TILESTITCH_SIMULATOR_ARCH", 80));
  made->driver_version = int(setting("TILESTITCH_SIMULATOR_DRIVER", CUDA_VERSION));
  made->has_pools = setting("TILESTITCH_SIMULATOR_POOLS", 1) != 0;
  made->seed = u64(setting("TILESTITCH_SIMULATOR_SEED", 0));
  made->patience_seconds = setting("TILESTITCH_SIMULATOR_PATIENCE", 120);
  return made;
}

}  // namespace

u64 Machine::random() {
  u64 x = (seed << 32) + ++draws;
  for (int round = 0; round < 3; ++round) x = (x ^ x >> 31) * 0x9E3779B97F4A7C15;
  return x >> 32;
}

int Machine::opt_in_shared_bytes() const {
  if (arch == 80 || arch == 87) return 163 * 1024;
  return (arch >= 90 && arch < 120 ? 227 : 99) * 1024;
}

Machine& machine() {
  static Machine& instance = *make_machine();
  return instance;
}

}  // namespace simulator
