#pragma once

#include <vector>

#include "api/compilation/blueprint.h"
#include "api/compilation/occasion.h"
#include "compiler/ir/text.h"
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
  /// Those that this process should use, at any sizes, and for the best target that has any. The
  /// best for the wanted sizes is first.
  std::vector<Stored> usable() const;

  Blueprint open(const Stored& stored) const;
  void store(const Occasion& occasion, const Blueprint& blueprint) const;

 private:
  bool accepts(const Occasion& occasion) const;

  DiskCache cache_;
  bool may_compile_;
  bool takes_any_target_;
  Occasion wanted_;
  Digest family_;
  std::vector<Origin> origins_;
};

bool is_same_target(const Occasion& a, const Occasion& b);
/// Whether they agree in the target, the CPU's model and the threads.
bool is_same_machine(const Occasion& a, const Occasion& b);

/// The occasion that a plan entry names, as text. Any release can read it.
std::string describe_plan_entry(std::string_view content);

}  // namespace tilestitch
