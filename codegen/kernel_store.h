#pragma once

#include <string>
#include <vector>

#include "base/settings.h"
#include "codegen/emit_cpu.h"
#include "runtime/disk_cache.h"

namespace tilestitch::codegen {

/// Turns source into running code. It looks among the kernels that this process has loaded, then
/// in the disk cache, and compiles only as a last resort.
class KernelStore {
 public:
  KernelStore(const Settings& settings, Target target);

  const Target& target() const { return target_; }
  const DiskCache& cache() const { return cache_; }
  const Digest& toolchain() const { return toolchain_; }

  /// Compiles what is missing in parallel.
  std::vector<ReadyKernel> load(const std::vector<CpuSource>& sources) const;

 private:
  std::string object_for(const Digest& key, const std::string& source) const;
  LoadedKernel load_one(const std::string& source) const;

  Settings settings_;
  Target target_;
  DiskCache cache_;
  Digest toolchain_;
};

}  // namespace tilestitch::codegen
