#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/guard.h"
#include "base/shape.h"
#include "compiler/ir/op.h"
#include "runtime/comm/collective.h"
#include "tilestitch/origin.h"
#include "tilestitch/tensor.h"

namespace tilestitch::ir {

struct Type {
  DType dtype = DType::f32;
  Shape shape{};
  /// Something that only the host understands, on its way from one extern operator to another.
  bool opaque = false;

  bool operator==(const Type&) const = default;
};

/// "f32[batch, 768]"
std::string to_string(const Type& type);

class Graph;
struct Node;

/// A graph within a node. It takes the node's operands as its inputs.
using Body = std::shared_ptr<const Graph>;
using OriginRef = std::shared_ptr<const Origin>;

/// A Tensor here is row-major, and is never written to.
using Attribute = std::variant<Sym, double, std::string, Shape, Tensor, Body>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// One result of a node. It is valid as long as the node's graph is.
struct Value {
  const Node* node = nullptr;
  int result = 0;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  std::int64_t rank() const { return std::ssize(shape()); }
  /// Negative axes count from the end.
  const Sym& size(std::int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  /// Dense within the graph, for side tables.
  int id() const;
  Op op() const;
  Graph& graph() const;

  bool operator==(const Value&) const = default;
};

/// How a product's right operand is encoded.
struct ProductFormat {
  std::int64_t terms = 1;  ///< The rows that a panel interleaves.
  /// With 2, an f32 may count as the sum of two bf16 numbers. Panels hold those side by side.
  std::int64_t parts = 1;
  bool has_nibbles = false;  ///< Whether panels hold groups of four-bit weights.
  /// If it is not 0, panels hold groups of signed codes of this many bits, in words, and then the
  /// bits of an f32 scale and offset.
  std::int64_t code_bits = 0;
  bool has_small_weights = false;  ///< Whether panels hold bytes from -64 to 64 only.

  bool operator==(const ProductFormat&) const = default;
  /// Whether weights come in groups, which a kernel decodes.
  bool is_encoded() const { return has_nibbles || code_bits != 0; }
  /// The rows of the operand that one row of a panel holds.
  std::int64_t rows() const { return is_encoded() ? nibbles::kGroup : terms; }
  /// The elements that each column takes there.
  std::int64_t elements() const {
    return has_nibbles ? nibbles::kGroupBytes : code_bits != 0 ? code_bits + 2 : terms * parts;
  }
};

struct Node {
  Op op = Op::input;
  std::vector<Value> operands;
  Attributes attributes;
  std::vector<Type> results;
  OriginRef origin;                ///< May be null.
  mutable Graph* graph = nullptr;  ///< Follows the graph when that moves.
  int first_id = 0;
  Value viewed{};  ///< For a view, the value under its chain of views.

  Value value(int result = 0) const { return {this, result}; }
  std::vector<Value> values() const;
  const Type& type() const { return results.front(); }
  Family family() const { return info(op).family; }
  bool is_step() const { return family() == Family::step; }

  bool has(std::string_view name) const { return attributes.contains(name); }
  /// These throw UserError if the attribute is missing, or is of another kind.
  template <class T>
  const T& get(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  Axes integers(std::string_view name) const;
  /// The elementwise operator that a reduce, scan or scatter combines with.
  Op combiner() const;
  /// Of any kind of matmul.
  ProductFormat product_format() const;
  /// Whether it is a product whose second operand is laid out in panels.
  bool has_panels() const {
    return op == Op::packed_matmul || (op == Op::routed_matmul && has("terms"));
  }
  /// What a collective does.
  Exchange exchange() const;
  /// The measured symbols that get their values when this step runs.
  Shape binds() const { return has("binds") ? get<Shape>("binds") : Shape{}; }

  /// Visits the sizes in the results and the attributes, but not those in bodies.
  void for_each_size(const std::function<void(const Sym&)>& visit) const;
};

/// A functional program in SSA form. Nodes are in an order that they can run in, and each is
/// checked as it is added. Values have no layout, except where they cross into the host's hands.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&& other) noexcept { *this = std::move(other); }
  Graph& operator=(Graph&& other) noexcept;

  /// `results` gives what the operator cannot infer: the shape of a reshape, the dtype of a cast.
  const Node& add_node(Op op, std::vector<Value> operands, Attributes attributes,
                       std::vector<Type> results);
  Value add(Op op, std::vector<Value> operands, Attributes attributes = {}, Type declared = {});

  /// Replaces symbols throughout, in place. Values stay valid.
  void substitute(const Sym::Replacements& replacements);
  /// Declares the symbols of another graph in this one too.
  void adopt_symbols(const Graph& other);
  /// Whether the size mentions a measured symbol.
  bool depends_on_data(const Sym& size) const;

  const std::vector<std::unique_ptr<Node>>& nodes() const { return nodes_; }
  const std::vector<Value>& inputs() const { return inputs_; }
  int value_count() const { return value_count_; }
  /// Where an input is among the inputs.
  int position_of(Value input) const;
  /// The positions of the inputs that get a new value.
  const std::set<int>& updated_inputs() const { return updated_inputs_; }

  std::vector<Value> outputs;
  /// Every symbol, with a typical value to tune for.
  Bindings symbols;
  /// The symbols that a step finds in the data. The caller gives the others.
  std::set<std::string, std::less<>> measured;
  /// What the caller must make sure of, because tracing relied on it.
  std::vector<Guard> guards;
  /// What add() marks new nodes with.
  OriginRef origin;

 private:
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Value> inputs_;
  std::set<int> updated_inputs_;
  int value_count_ = 0;
};

/// Whether `test` holds for a node of the graph, or of its bodies.
bool contains(const Graph& graph, const std::function<bool(const Node&)>& test);

inline const Type& Value::type() const { return node->results[result]; }
inline int Value::id() const { return node->first_id + result; }
inline Op Value::op() const { return node->op; }
inline Graph& Value::graph() const { return *node->graph; }

std::vector<Type> types_of(const std::vector<Value>& values);

/// The attribute of an extern node that holds the strides of one result.
std::string result_strides_key(int result);

/// The value under a chain of views.
Value base_of(Value value);
/// The views that lead from base_of(value) to the value, in that order.
std::vector<Value> views_over_base(Value value);
/// The sizes of all axes but the last two.
Shape batch_of(Value matrices);

}  // namespace tilestitch::ir
