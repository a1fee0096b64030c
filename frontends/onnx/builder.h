#pragma once

#include <functional>
#include <map>

#include "formats/safetensors.h"
#include "frontends/onnx/assumptions.h"
#include "frontends/onnx/known_values.h"
#include "frontends/onnx/model.h"

namespace tilestitch::onnx {

/// Ends an attempt at importing, so that the next has the values of more arguments.
struct PinnedMore {};

/// A graph under construction: the model's, or a body. It knows what can be known of its values,
/// and reconciles sizes that are spelled differently.
class Builder {
 public:
  explicit Builder(Assumptions& assumptions) : assumptions_(assumptions) {}
  /// Of a body within `outer`.
  explicit Builder(Builder* outer);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  ir::Graph& graph() { return graph_; }

  // --- Sources ---

  /// An argument of the model, or a value that a loop gives its body.
  Value argument(const ir::Type& type, const std::string& name = "");
  /// A weight of the model, or a constant if it is tiny. One of a narrow type is widened.
  Value stored(const StoredTensor& tensor, const std::string& name);
  /// A value of this graph, or of one around it, as a value of this graph.
  Value adopt(Value value);
  /// The sizes as i64, in this shape.
  Value tensor_of(const Shape& sizes, const Shape& shape);
  /// A key for random numbers, which differs for each use, call and iteration.
  Value random_key();
  /// Of a loop's body.
  void set_iteration(Value iteration) { iteration_ = iteration; }

  /// The values of the graph around it that a body reads. They are its last inputs.
  const std::vector<Value>& captured() const { return captured_; }
  const formats::NamedTensors& weights() const { return weights_; }

  // --- What values hold ---

  /// The value itself, or the same without its operators if its few elements are known.
  Value folded(Value value);
  /// The elements, if they are all sizes that need no measuring.
  std::optional<Shape> known_sizes(Value value);
  /// The elements, if they are all numbers.
  std::optional<std::vector<Number>> known_numbers(Value value);
  /// The elements as sizes. Those that depend on data are measured, and tuned for as `typical`. A
  /// negative one is then an error.
  Shape sizes(Value value, std::int64_t typical);
  /// The same for a shape.
  Shape shape_in(Value list);
  /// The same for integers that may be negative.
  Shape offsets(Value value, std::int64_t typical);
  /// A count that depends on data, as a new symbol.
  Sym measure(Value count, std::int64_t typical);

  // These are for what decides the graph itself, such as an axis. If that depends on arguments, the
  // model is imported for each call's. They throw UserError if it depends on more.

  std::vector<Number> numbers(Value value);
  Axes integers(Value value);
  std::int64_t constant(const Sym& size);
  bool decide(const Guard& guard);
  bool decide(Value condition);

  // --- Sizes that must agree ---

  std::int64_t typical(const Sym& size) const { return size.evaluate(graph_.symbols); }
  /// Makes sure that they are equal, and returns the simpler.
  Sym equate(const Sym& a, const Sym& b);
  /// The same elements, with a size that must equal the one that they have.
  Value with_size(Value x, std::int64_t axis, const Sym& size);
  Value with_shape(Value x, const Shape& shape);
  /// The same values, with sizes that broadcast as ops:: wants them. The last `but` axes of each
  /// take no part.
  std::vector<Value> reconciled(std::vector<Value> values, std::int64_t but = 0);
  /// Like ops::reshape(), which also makes sure that the elements are as many.
  Value reshape(Value x, const Shape& shape);

 private:
  Builder& root() { return outer_ == nullptr ? *this : outer_->root(); }
  /// In this graph, if its owner knows its few elements.
  std::optional<Value> copy_of_known(Value value, Builder& owner);
  const Elements& elements(Value value);
  Shape measured(Value value, const std::function<Sym(Value)>& measure_one);
  Value seed();
  void check(const Guard& guard, const std::string& message);
  Sym common_size(const Sym& a, const Sym& b);
  bool is_only_for_body(const Guard& equality) const;
  void expect_sizes_of_arguments(const Sym& size);
  [[noreturn]] void pin_sources_of(Value value);
  void adopt_typical_sizes();

  Assumptions& assumptions_;
  Builder* outer_ = nullptr;
  ir::Graph graph_;
  KnownValues known_;
  std::vector<Value> captured_;
  std::map<int, Value> adopted_;  ///< By id in the graph around it.
  std::vector<Guard> checked_;
  std::optional<Value> seed_;
  std::optional<Value> iteration_;

  // Only the model's builder has these.
  std::vector<Value> arguments_;
  std::map<const StoredTensor*, Value> stored_;
  formats::NamedTensors weights_;
  std::int64_t serial_ = 0;  ///< Tells measured symbols, and streams of random numbers, apart.
};

}  // namespace tilestitch::onnx
