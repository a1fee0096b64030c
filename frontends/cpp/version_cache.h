#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "base/check.h"
#include "base/locks.h"
#include "base/sym.h"
#include "frontends/cpp/recompile_monitor.h"
#include "tilestitch/detail/tree.h"

namespace tilestitch::detail {

/// The compiled versions of a C++ function, less those that have gone unused for longest.
template <class Key, class Version>
class VersionCache {
 public:
  /// A version outlives its eviction while a call holds it.
  struct Found {
    std::shared_ptr<const Version> version;
    Bindings symbols;
  };

  explicit VersionCache(LogSink log)
      : recompiles_("Mode::symbolic serves all sizes with one version", std::move(log)) {}

  /// `bind` gives the symbols if a version with this key holds for the arguments. Callers with
  /// other keys do not wait for `make`. After a failure the next call tries again.
  template <class Bind, class Make>
  Found find_or_make(const Key& key, const Data& arguments, const Bind& bind, const Make& make) {
    if (auto found = find(key, bind)) return *std::move(found);
    const std::shared_ptr<InterruptibleMutex> compiling = mutex_for(key);
    const std::scoped_lock lock(*compiling);
    if (auto found = find(key, bind)) return *std::move(found);
    const std::shared_ptr<const Version> version = make();
    auto symbols = bind(*version);
    if (!symbols) internal_error("a trace does not hold for its own examples");
    keep(key, version);
    note(arguments);
    return {version, *std::move(symbols)};
  }

  /// Drops all versions.
  void clear() {
    std::multimap<Key, Entry> dropped;  // They are destroyed outside the lock.
    const std::scoped_lock lock(mutex_);
    entries_.swap(dropped);
  }

 private:
  struct Entry {
    std::shared_ptr<const Version> version;
    std::int64_t last_use = 0;
  };

  template <class Bind>
  std::optional<Found> find(const Key& key, const Bind& bind) {
    const std::scoped_lock lock(mutex_);
    for (auto [it, end] = entries_.equal_range(key); it != end; ++it) {
      auto symbols = bind(*it->second.version);
      if (!symbols) continue;
      it->second.last_use = ++uses_;
      return Found{it->second.version, *std::move(symbols)};
    }
    return std::nullopt;
  }

  std::shared_ptr<InterruptibleMutex> mutex_for(const Key& key) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(key_mutexes_, [](const auto& it) { return it.second.use_count() == 1; });
    return key_mutexes_.try_emplace(key, std::make_shared<InterruptibleMutex>()).first->second;
  }

  /// Returns the version that makes way, so that it is destroyed outside the lock.
  std::shared_ptr<const Version> keep(const Key& key, std::shared_ptr<const Version> version) {
    const std::scoped_lock lock(mutex_);
    entries_.emplace(key, Entry{std::move(version), ++uses_});
    if (entries_.size() <= kMostVersions) return nullptr;
    const auto last_use = [](const auto& it) { return it.second.last_use; };
    return entries_.extract(std::ranges::min_element(entries_, {}, last_use)).mapped().version;
  }

  void note(const Data& arguments) {
    RecompileMonitor::Traits traits;
    for (std::size_t i = 0; i < arguments.tensors.size(); ++i) {
      const Sizes& shape = arguments.tensors[i].shape();
      for (std::size_t dim = 0; dim < shape.size(); ++dim)
        traits[fmt::format("dim {} of tensor argument {}", dim, i)] = std::to_string(shape[dim]);
    }
    for (std::size_t i = 0; i < arguments.integers.size(); ++i)
      traits[fmt::format("integer argument {}", i)] = std::to_string(arguments.integers[i]);
    recompiles_.note(traits);
  }

  Mutex mutex_;
  std::multimap<Key, Entry> entries_;
  std::map<Key, std::shared_ptr<InterruptibleMutex>> key_mutexes_;
  std::int64_t uses_ = 0;
  RecompileMonitor recompiles_;
};

}  // namespace tilestitch::detail
