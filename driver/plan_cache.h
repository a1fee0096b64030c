#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/text.h"
#include "driver/blueprint.h"
#include "driver/occasion.h"
#include "runtime/cache/disk_cache.h"

namespace tilestitch {

/// The blueprints of one graph in the disk cache, each for another occasion.
class PlanCache {
 public:
  struct Stored {
    Occasion occasion;
    Bytes bytes;
  };

  PlanCache(const ir::Graph& graph, const Settings& settings);

  /// The same for graphs that differ only in origins and typical sizes.
  const Digest& family() const { return family_; }
  /// What this process would compile the graph for.
  const Occasion& wanted() const { return wanted_; }

  std::vector<Stored> all() const;
  /// Those that this machine has made for just the wanted sizes, a warmed one first.
  std::vector<Stored> exact() const;
  /// Those that this process should use, at any sizes, and for the best target that has any. The
  /// best for the wanted sizes is first.
  std::vector<Stored> usable() const;

  Blueprint open(const Stored& stored) const;
  /// The summaries of those that the cache has no machine code for.
  std::vector<std::string> missing_kernels(const Stored& stored) const;
  /// Returns whether the cache took it.
  bool store(const Occasion& occasion, const Blueprint& blueprint) const;

 private:
  Digest key_of(const Occasion& occasion) const;
  std::optional<Stored> parse(const Bytes& content) const;
  void drop_incomplete(std::vector<Stored>& plans) const;
  bool accepts(const Occasion& it) const;
  bool may_compile() const { return settings_.compile == Policy::allow; }

  Settings settings_;
  DiskCache cache_;
  Occasion wanted_;
  Digest family_;
  std::vector<Origin> origins_;
};

bool is_same_target(const Occasion& a, const Occasion& b);

/// The occasion that a plan entry names, as text. Any release can read it.
std::string describe_plan_entry(std::string_view content);

}  // namespace tilestitch
