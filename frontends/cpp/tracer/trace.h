#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "frontends/cpp/tracer/recording.h"
#include "frontends/cpp/tracer/symbols.h"
#include "tilestitch/tracing.h"

namespace tilestitch::detail {

/// How a view follows from the tensor that it views, and how an update of it gets back there.
struct View {
  std::function<ir::Value(ir::Value base)> forward;
  std::function<ir::Value(ir::Value base, ir::Value updated)> inverse;
};

/// What the copies of a Value share. An update in place points it at a new node, which keeps the
/// graph functional.
struct Slot {
  std::uint64_t trace = 0;
  ir::Value value;
  ir::Type type;  ///< For messages, once the graph is gone.
  /// Counts the updates of a tensor. A view has the count of its base when `value` was made.
  int version = 0;
  std::shared_ptr<Slot> base{};
  View view{};
};

/// What a trace shares with the traces of the bodies within it.
struct TraceContext {
  explicit TraceContext(TraceOptions given) : options(std::move(given)) {}

  TraceOptions options;  ///< Its table changes with the scopes.
  std::shared_ptr<Symbols> symbols = std::make_shared<Symbols>();
  std::vector<std::string> scopes;
  std::set<std::string, std::less<>> rules_running;
  std::map<std::string, int> calls;  ///< By operator.
  std::vector<Extern> externs;
  std::int64_t random_streams = 0;
  bool applies_updates = true;
};

/// The graph that the calling thread records into, and the Values in it. It is the active one from
/// its construction to its destruction.
class Trace {
 public:
  /// Suspends any other trace.
  explicit Trace(TraceContext& context);
  /// For the body of a cond or a loop. The outer Values that it uses become inputs.
  Trace(Trace& parent, bool repeats);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Throws UserError if there is none.
  static Trace& active();
  static Trace* current();
  static Trace* exchange(Trace* trace);

  ir::Graph& graph() { return graph_; }
  TraceContext& context() { return context_; }
  Symbols& symbols() { return *context_.symbols; }
  Trace& root() { return parent_ != nullptr ? parent_->root() : *this; }

  // --- Values ---

  Value wrap(ir::Value value);
  std::vector<Value> wrap(const std::vector<ir::Value>& values);
  Value view_of(const Value& base, View view);
  bool can_read(const Value& value);
  ir::Value read(const Value& value) { return read(*value.slot_); }
  std::vector<ir::Value> read(const std::vector<Value>& values);
  /// Throws UserError if the graph may not show every path from `source` to `result`.
  void expect_paths_visible(const Value& source, ir::Value result);
  void write(const Value& target, ir::Value value) { write(*target.slot_, value); }
  static const auto& content_of(const Operand& operand) { return operand.content_; }
  static const Location& location_of(const Operand& operand) { return operand.location_; }

  // --- Inputs ---

  /// Only Mode::real looks at the example.
  Value add_input(ir::Type type, ir::Attributes attributes, Tensor example = {});
  /// An empty name gets a number.
  Value capture(const Tensor& tensor, const std::string& name = "");
  /// A key for random numbers that nothing else uses.
  ir::Value random_key();
  /// The outer values that a body has used, in the order of its last inputs.
  const std::vector<ir::Value>& lifted() const { return lifted_; }
  const std::vector<Capture>& captures() const { return captures_; }
  /// Each input that has been updated, and its value now.
  std::vector<std::pair<ir::Value, ir::Value>> updates() const;

  // --- Data ---

  /// The one element of a value that comes from literals alone.
  std::optional<Tensor> known(ir::Value value) const;
  /// A symbol for `total`, which counts the true elements of `mask`. One mask has one symbol.
  Sym count_of(ir::Value mask, ir::Value total, std::int64_t typical);
  void note_if_known(const ir::Node& node);
  /// Interprets the graph on the examples, as far as it has got.
  Tensor example_of(ir::Value value);

 private:
  ir::Value read(Slot& slot);
  void write(Slot& slot, ir::Value value);
  Trace* owner_of(const Slot& slot);
  ir::Value lift(const Trace& owner, ir::Value value);

  TraceContext& context_;
  Trace* parent_ = nullptr;
  Trace* suspended_;
  bool repeats_ = false;
  std::uint64_t serial_;
  ir::Graph graph_;

  std::vector<Value> inputs_;
  std::vector<Capture> captures_;
  std::vector<ir::Value> lifted_;
  std::map<int, Tensor> known_;     ///< By value id.
  std::map<int, Tensor> examples_;  ///< By value id.
  std::map<int, Sym> counts_;       ///< By value id.
  std::size_t interpreted_ = 0;
  Bindings measured_;
};

}  // namespace tilestitch::detail
