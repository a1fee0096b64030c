#pragma once

#include <string>
#include <vector>

#include "base/settings.h"
#include "codegen/source.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/target.h"

namespace tilestitch::codegen {

/// Turns source into running code. It looks among the kernels that this process has loaded, then
/// in the disk cache, and compiles only as a last resort.
class KernelStore {
 public:
  KernelStore(const Settings& settings, Target target);

  const Target& target() const { return target_; }
  const DiskCache& cache() const { return cache_; }
  const LogSink& log() const { return settings_.log; }
  const Digest& toolchain() const { return toolchain_; }

  /// Compiles what is missing in parallel.
  std::vector<ReadyKernel> load(const std::vector<Source>& sources) const;
  /// Only makes sure that the disk cache has them, so the target may be any.
  void store(const std::vector<Source>& sources) const;
  bool is_stored(const Source& source) const;
  /// The machine code. It compiles the source if need be.
  std::string object_of(const Source& source) const {
    return object_for(key_of(source.text), source.text);
  }
  bool may_compile() const { return settings_.compile == Policy::allow; }
  int jobs() const {
    return usable_threads(settings_.jobs != 0 ? settings_.jobs : settings_.threads);
  }

 private:
  Digest key_of(const std::string& source) const { return digest({to_string(toolchain_), source}); }
  std::optional<Bytes> stored(const Digest& key) const;
  std::string object_for(const Digest& key, const std::string& source) const;
  LoadedKernel load_one(const Source& source) const;

  Settings settings_;
  Target target_;
  DiskCache cache_;
  Digest toolchain_;
};

}  // namespace tilestitch::codegen
