#pragma once

#include <set>
#include <string>

#include "base/hash.h"
#include "base/locks.h"
#include "base/settings.h"
#include "compiler/ir/graph.h"

namespace tilestitch {

/// Writes down a graph, and a manifest for each set of sizes that it meets, for `tilestitch warm`.
/// Each file is named by what it says, so any number of processes can share the folder. A folder
/// that cannot be written costs one warning.
class Recorder {
 public:
  Recorder(const ir::Graph& graph, const Digest& family, Settings settings);

  /// Sizes that lie between the same powers of two count as the same.
  void note(const Bindings& symbols);

 private:
  void write_once(const std::string& file, const std::string& text) const;

  Settings settings_;
  std::string stem_;
  std::vector<std::string> given_symbols_;
  Mutex mutex_;
  std::set<std::string> noted_;
};

}  // namespace tilestitch
