#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/text.h"
#include "driver/plan_metadata.h"
#include "driver/source_module.h"
#include "runtime/cache/disk_cache.h"

namespace tilestitch {

/// The source modules of one graph in the disk cache, each with other metadata.
class PlanCache {
 public:
  /// It takes printing the whole graph to find these.
  struct Identity {
    Digest family;
    std::vector<Origin> origins;
  };
  struct Stored {
    PlanMetadata metadata;
    Bytes bytes;
    std::shared_ptr<const Identity> identity;
  };

  /// `known` is a plan of the same graph, at any typical sizes.
  PlanCache(const ir::Graph& graph, const Settings& settings,
            const std::optional<Stored>& known = std::nullopt);

  /// The same for graphs that differ only in origins and typical sizes.
  const Digest& family() const { return identity_->family; }
  /// What this process would compile the graph for.
  const PlanMetadata& wanted() const { return wanted_; }

  std::vector<Stored> all() const;
  /// Those that this machine has made for just the wanted sizes, a warmed one first.
  std::vector<Stored> exact() const;
  /// Those that this process should use, at any sizes, and for the best target that has any. The
  /// best for the wanted sizes is first.
  std::vector<Stored> usable() const;

  SourceModule open(const Stored& stored) const;
  /// The summaries of those that the cache has no machine code for.
  std::vector<std::string> missing_kernels(const Stored& stored) const;
  /// Returns whether the cache took it.
  bool store(const PlanMetadata& metadata, const SourceModule& module) const;

 private:
  Digest key_of(const PlanMetadata& metadata) const;
  std::optional<Stored> parse(const Bytes& content) const;
  void drop_incomplete(std::vector<Stored>& plans) const;
  bool accepts(const PlanMetadata& it) const;
  bool may_compile() const { return settings_.compile == Policy::allow; }

  Settings settings_;
  DiskCache cache_;
  PlanMetadata wanted_;
  std::shared_ptr<const Identity> identity_;
};

bool is_same_target(const PlanMetadata& a, const PlanMetadata& b);

/// The metadata that a plan entry names, as text. Any release can read it.
std::string describe_plan_entry(std::string_view content);

}  // namespace tilestitch
