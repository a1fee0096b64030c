#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frontends/cpp/tracer/trace.h"

// The one way by which operators get into the active trace.
namespace tilestitch::detail {

/// What a formula works on. It must read its sizes from the attributes of `node`, in which tied
/// symbols have been replaced (see ties.h).
struct Operands {
  ir::Graph& graph;
  const std::vector<ir::Value>& values;
  const ir::Node& node;

  ir::Value operator[](std::size_t position) const { return values[position]; }
};

struct Operation {
  using Formula = std::function<std::vector<ir::Value>(const Operands&)>;

  /// The key of its decomposition. Without a name it has none, and is recorded as it is.
  std::string name;
  ir::Attributes attributes;
  Formula formula;
  /// Whether it is a primitive or a step, and so not wrapped in a call node.
  bool is_bare = false;
};

/// Gives the nodes that are added during its life an origin, unless they already have one.
class Attribution {
 public:
  Attribution(const std::string& op, const Location& location);
  explicit Attribution(ir::OriginRef origin);
  ~Attribution() { graph_.origin = std::move(outer_); }
  Attribution(const Attribution&) = delete;
  Attribution& operator=(const Attribution&) = delete;

  /// The origin of one more call of `op` in the active trace, within its scopes and then `scope`.
  static ir::OriginRef next(const std::string& op, const std::string& scope, std::string location);

 private:
  ir::Graph& graph_;
  ir::OriginRef outer_;
};

/// Records the operation, or its decomposition. It ties the symbols that the operation needs to be
/// equal, and guards what else it needs of them.
std::vector<ir::Value> record(const Operation& operation, const std::vector<ir::Value>& operands);

/// Records a node of another graph, which is no cond, loop or measurement, with its symbols
/// replaced.
std::vector<ir::Value> record_again(const ir::Node& node, const std::vector<ir::Value>& operands,
                                    const Sym::Replacements& symbols = {});

}  // namespace tilestitch::detail
