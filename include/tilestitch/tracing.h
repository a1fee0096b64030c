#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilestitch/origin.h"
#include "tilestitch/value.h"

// What steers the tracer, from outside a traced function and from within.
namespace tilestitch {
/// @addtogroup tracing
/// @{

/// What the tracer knows about a function's arguments.
enum class Mode : std::uint8_t {
  real,      ///< Values have the examples' data, and updates in place change the examples.
  fake,      ///< Values have only dtypes and constant shapes.
  symbolic,  ///< Sizes and integer arguments are symbols, except sizes that are 0 or 1.
};

/// One call of an operator, as a decomposition rule sees it.
struct Call {
  /// The operator's name.
  std::string op;
  /// Its tensor arguments.
  std::vector<Value> operands;
  /// Its integer arguments, by the names that they have in the graph's text.
  std::map<std::string, Dims> integers;
  /// Its floating-point arguments, named likewise.
  std::map<std::string, double> numbers;
};

/// A function that is traced in place of an operator, unless it declines by returning nothing. It
/// is not offered the calls that it makes itself.
using Decomposition = std::function<std::optional<std::vector<Value>>(const Call&)>;
/// Decompositions by the names of their operators.
using Decompositions = std::map<std::string, Decomposition, std::less<>>;

/// How a function is traced.
struct TraceOptions {
  /// What the tracer knows about the arguments. Default: Mode::real for trace(), and Mode::fake for
  /// jit().
  std::optional<Mode> mode{};
  /// Replacements for operators.
  Decompositions decompositions{};
  /// Can veto single decompositions, to find the one that spoils a result.
  std::function<bool(const Origin&, const Call&)> may_decompose{};
  /// Keeps each operator as one node, instead of the primitives that it is made of.
  bool keep_composites = false;
  /// In Mode::real, item() and its kin return the example's answer instead of throwing.
  bool bake_data = false;
  /// Whether the function may use Tensors. Default: yes, except in trace() without real data.
  std::optional<bool> allow_captures{};
};

/// A node of a graph, without data.
struct NodeInfo {
  /// The operator's name.
  std::string op;
  /// Where the program calls it.
  Origin origin;
  /// The types of its results.
  std::vector<TensorType> results;
};

/// Whether a trace is active on this thread.
bool is_tracing();
/// The node that gives the Value now, or nothing if it belongs to no open trace of this thread.
std::optional<NodeInfo> node_of(const Value& value);
/// Captures a tensor under a name. Others are numbered.
Value parameter(const std::string& name, const Tensor& weight);

/// Changes the thread's tracer until it is destroyed.
class [[nodiscard]] TraceScope {
 public:
  /// Nodes carry the names of the scopes around them.
  static TraceScope named(const std::string& name);
  /// Replaces the table of decompositions.
  static TraceScope decomposing(Decompositions table);
  /// Updates in place are recorded, but leave their targets as they are.
  static TraceScope without_updates();
  /// No trace is active.
  static TraceScope paused();

  /// Restores the tracer.
  ~TraceScope() { restore_(); }
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;

 private:
  explicit TraceScope(std::function<void()> restore) : restore_(std::move(restore)) {}

  std::function<void()> restore_;
};

/// @}
}  // namespace tilestitch
