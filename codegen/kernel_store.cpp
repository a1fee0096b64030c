#include "codegen/kernel_store.h"

#include <map>
#include <optional>
#include <tuple>

#include "base/check.h"
#include "base/counters.h"
#include "base/locks.h"
#include "codegen/generator.h"
#include "runtime/backend.h"

namespace tilestitch::codegen {
namespace {

/// The kernels that some program still holds, by cache folder, key and GPU.
class LoadedKernels {
 public:
  using Key = std::tuple<std::string, Digest, int>;

  std::optional<LoadedKernel> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = kernels_.find(key);
    if (found == kernels_.end()) return std::nullopt;
    auto code = found->second.code.lock();
    return code ? std::optional(LoadedKernel{found->second.entry, code}) : std::nullopt;
  }

  void remember(const Key& key, const LoadedKernel& kernel) {
    const std::scoped_lock lock(mutex_);
    kernels_[key] = {kernel.entry, kernel.code};
    if (kernels_.size() < 2 * size_after_sweep_) return;
    std::erase_if(kernels_, [](const auto& item) { return item.second.code.expired(); });
    size_after_sweep_ = kernels_.size();
  }

 private:
  struct Entry {
    KernelEntry entry = nullptr;
    std::weak_ptr<void> code;
  };

  Mutex mutex_;
  std::map<Key, Entry> kernels_;
  std::size_t size_after_sweep_ = 0;
};

}  // namespace

KernelStore::KernelStore(const Settings& settings, Target target)
    : settings_(settings),
      target_(std::move(target)),
      cache_(settings),
      toolchain_(toolchain_digest(target_)) {}

std::vector<ReadyKernel> KernelStore::load(const std::vector<Source>& sources) const {
  std::vector<ReadyKernel> kernels(sources.size());
  parallel_for(static_cast<int>(sources.size()), jobs(),
               [&](int i) { kernels[i] = {load_one(sources[i]), sources[i].division}; });
  return kernels;
}

void KernelStore::store(const std::vector<Source>& sources) const {
  parallel_for(static_cast<int>(sources.size()), jobs(),
               [&](int i) { object_for(key_of(sources[i].text), sources[i].text); });
}

bool KernelStore::is_stored(const Source& source) const {
  return stored(key_of(source.text)).has_value();
}

std::optional<Bytes> KernelStore::stored(const Digest& key) const {
  std::optional<Bytes> object = cache_.read(key, EntryKind::object);
  const auto is_too_new = generator_of(target_).is_too_new;
  if (object && is_too_new != nullptr && is_too_new(object->view)) return std::nullopt;
  return object;
}

std::string KernelStore::object_for(const Digest& key, const std::string& source) const {
  std::optional<Bytes> object = stored(key);
  if (!object && !may_compile()) {
    fail("compile is 'error', but the cache '{}' lacks the kernel: {}{}", settings_.cache_dir,
         source.substr(3, source.find('\n') - 3), cache_.note_on_unread());
  }
  const Claim claim = object ? Claim() : cache_.claim(key);
  if (!object) object = stored(key);
  if (object) {
    count(&Stats::cache_hits);
    return std::string(object->view);
  }
  std::string compiled = generator_of(target_).compile(source, target_);
  count(&Stats::kernels_compiled);
  cache_.write(key, EntryKind::object, compiled);
  return compiled;
}

LoadedKernel KernelStore::load_one(const Source& source) const {
  static auto* const loaded = new LoadedKernels;  // Never destroyed: calls may outlast main().
  const Digest key = key_of(source.text);
  const LoadedKernels::Key place{settings_.cache_dir, key, target_.device.index()};
  if (auto kernel = loaded->find(place)) {
    count(&Stats::cache_hits);
    return *kernel;
  }
  const std::string object = object_for(key, source.text);
  LoadedKernel kernel = backend_of(target_).load(target_.device, object, source.division);
  loaded->remember(place, kernel);
  return kernel;
}

}  // namespace tilestitch::codegen
