#include "compiler/ir/type_rules.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ir/score_rules.h"
#include "runtime/engine.h"

namespace tilestitch::ir {
namespace {

/// The type rule of each primitive.
class Rules {
 public:
  explicit Rules(const Node& node) : node_(node), operands_(node.operands) {}

  std::vector<Type> results() const {
    for (const Value& operand : operands_) {
      if (operand.node == nullptr || operand.node->graph != node_.graph) {
        fail("{}: an operand belongs to another graph", node_.op);
      }
    }
    for (const Type& type : node_.results) {
      expect(std::ranges::none_of(type.shape, [](const Sym& n) { return provably_at_most(n, -1); }),
             "the result {} has a negative size", type);
    }
    if (node_.op == Op::external) return external();
    const int arity = info(node_.op).arity;
    expect(arity == OpInfo::kVariadic ? !operands_.empty() || node_.op == Op::call
                                      : std::ssize(operands_) == arity,
           "the number of operands is wrong");
    for (const Value& operand : operands_) {
      expect(!operand.type().opaque, "only extern operators take opaque operands");
      expect(info(node_.op).accepts(operand.dtype()), "it is not defined for {}", operand.dtype());
    }
    if (node_.is_step()) return step();
    expect(node_.results.size() == 1, "there must be one result");
    expect(node_.op == Op::input || !declared().opaque, "the result cannot be opaque");
    return {result()};
  }

 private:
  Type result() const {
    switch (node_.op) {
      case Op::input: expect_one_each("strides", declared().shape); return declared();
      case Op::constant: return constant();
      case Op::literal: return literal();
      case Op::iota: return iota();
      case Op::reshape: return reshape();
      case Op::permute: return permute();
      case Op::broadcast: return broadcast();
      case Op::slice: return slice();
      case Op::strided: return strided();
      case Op::copy: expect_one_each("strides", x().shape()); return x().type();
      case Op::concat: return concat();
      case Op::gather: return {x().dtype(), indices_from(1)};
      case Op::scatter: return scatter();
      case Op::reduce: return reduce();
      case Op::scan: return scan();
      case Op::sort: return sort();
      case Op::matmul:
      case Op::packed_matmul: return matmul();
      case Op::routed_matmul: return routed_matmul();
      case Op::attention: return attention();
      case Op::flex_attention: return flex_attention();
      case Op::attention_backward: return attention_backward();
      case Op::dequantize: return dequantize();
      case Op::softmax: return softmax();
      case Op::convolution: return convolution();
      case Op::hadamard: return hadamard();
      default: return elementwise();
    }
  }

  std::vector<Type> external() const {
    expect(node_.integer("callee") >= 0 && !node_.get<std::string>("name").empty(),
           "it needs a callee and a name");
    for (int i = 0; i < std::ssize(node_.results); ++i) {
      expect_one_each(result_strides_key(i), node_.results[i].shape);
    }
    for (const Sym& symbol : expect_measured(node_.binds())) {
      const auto reveals = [&](const Type& type) { return std::ranges::count(type.shape, symbol); };
      expect(std::ranges::any_of(node_.results, reveals), "no result has the size {}", symbol);
    }
    return node_.results;
  }

  std::vector<Type> step() const {
    const std::vector<Type> given = types_of(operands_);
    switch (node_.op) {
      case Op::call:
        expect(std::ranges::none_of(node_.get<Body>("body")->nodes(), &Node::is_step),
               "'{}' has a step in its body", node_.get<std::string>("name"));
        return outputs_of("body", given);
      case Op::cond: return cond({given.begin() + 1, given.end()});
      case Op::while_loop: return while_loop(given);
      case Op::measure:
        expect(x().type() == Type{DType::i64} && expect_measured(node_.binds()).size() == 1,
               "it gives one symbol the value of an i64 scalar");
        return {};
      case Op::collective: return {collective()};
      case Op::wait:
        expect(x().op() == Op::collective, "it takes a collective");
        return {x().type()};
      case Op::check:
        node_.get<std::string>("message");
        expect(x().rank() == 0, "the condition must be a scalar");
        return {};
      default:
        expect(x().op() == Op::input && given[0] == given[1],
               "it takes an input and its new value");
        return {};
    }
  }

  Type collective() const {
    const Exchange exchange = node_.exchange();
    const std::int64_t ranks = node_.integer("ranks");
    expect(
        x().op() == Op::copy && x().node->get<Shape>("strides") == contiguous_strides(x().shape()),
        "it takes a row-major copy");
    expect(exchange.mesh_axis >= 0 && ranks > 0, "it needs a mesh axis with ranks");
    Type type = x().type();
    if (scatters(exchange.kind)) {
      expect(x().rank() > 0 && x().size(0) == ranks, "it takes a block for each of {} ranks",
             ranks);
      type.shape.erase(type.shape.begin());
    }
    if (gathers(exchange.kind)) type.shape.insert(type.shape.begin(), ranks);
    return type;
  }

  std::vector<Type> cond(const std::vector<Type>& given) const {
    expect(x().type() == Type{DType::boolean}, "the condition must be a bool scalar");
    const std::vector<Type> chosen = outputs_of("then", given);
    const std::vector<Type> otherwise = outputs_of("else", given);
    expect(chosen == otherwise, "one branch gives {}, and the other {}", bracketed(chosen),
           bracketed(otherwise));
    return chosen;
  }

  /// The operands that the body returns no new value for stay the same.
  std::vector<Type> while_loop(const std::vector<Type>& given) const {
    expect(outputs_of("test", given) == std::vector{Type{DType::boolean}},
           "the test must give a bool scalar");
    const std::vector<Type> carried = outputs_of("body", given);
    expect(
        carried.size() <= given.size() && std::equal(carried.begin(), carried.end(), given.begin()),
        "the body gives {}, which are not the types that it starts from", bracketed(carried));
    return carried;
  }

  std::vector<Type> outputs_of(std::string_view attribute, const std::vector<Type>& given) const {
    const Graph& body = *node_.get<Body>(attribute);
    expect(types_of(body.inputs()) == given, "'{}' takes {}", attribute,
           bracketed(types_of(body.inputs())));
    expect(std::ranges::count(body.nodes(), Op::update, &Node::op) == 0, "'{}' updates an input",
           attribute);
    return types_of(body.outputs);
  }

  Type constant() const {
    const auto& data = node_.get<Tensor>("data");
    return {data.dtype(), to_shape(data.shape())};
  }

  Type literal() const {
    if (is_float(declared().dtype)) {
      node_.get<double>("value");
    } else {
      node_.get<Sym>("value");
    }
    return {declared().dtype, {}};
  }

  Type iota() const {
    expect(declared().shape.size() == 1, "the result {} must have one axis", declared());
    return {DType::i64, declared().shape};
  }

  Type reshape() const {
    const Shape& shape = declared().shape;
    const Sym surplus = element_count(shape) - element_count(x().shape());
    // Equal counts need not be equal polynomials: n and 2*floor_div(n, 2), for an even n.
    const bool equal =
        surplus == 0 ||
        (has_division(surplus) && (typical(surplus) == 0 || node_.graph->depends_on_data(surplus)));
    expect(equal, "the shape {} has another number of elements", shape);
    return {x().dtype(), shape};
  }

  Type permute() const {
    const Axes axes = node_.integers("axes");
    expect(std::ranges::is_permutation(axes, all_axes(x().rank())),
           "{} is not a permutation of the axes", bracketed(axes));
    return {x().dtype(), take(x().shape(), axes)};
  }

  Type broadcast() const {
    const Shape& shape = declared().shape;
    const auto fits = [](const Sym& from, const Sym& to) { return from == 1 || from == to; };
    expect(std::ranges::equal(x().shape(), shape, fits), "cannot broadcast to {}", shape);
    return {x().dtype(), shape};
  }

  Type slice() const {
    const Shape& shape = declared().shape;
    expect(std::ssize(shape) == x().rank(), "the result {} has another rank", shape);
    const Shape& starts = expect_one_each("starts", shape);
    const Shape& steps = expect_one_each("steps", shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      expect_reach(starts[axis], {shape[axis]}, {steps[axis]}, x().shape()[axis]);
    }
    return {x().dtype(), shape};
  }

  Type strided() const {
    const Shape& shape = declared().shape;
    expect_reach(node_.get<Sym>("offset"), shape, expect_one_each("strides", shape),
                 element_count(x().shape()));
    for (const char* note : {"steps", "dilation"}) {
      if (node_.has(note)) node_.get<Shape>(note);
    }
    return {x().dtype(), shape};
  }

  Type elementwise() const {
    const Value& last = operands_.back();
    const bool selects = node_.op == Op::select;
    expect(!selects || x().dtype() == DType::boolean, "the condition must be bool");
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      expect(operands_[i].shape() == last.shape(), "the shapes differ");
      expect(operands_[i].dtype() == last.dtype() || (selects && i == 0), "the dtypes differ");
    }
    expect(node_.op != Op::threefry || last.dtype() == DType::i64, "the operands must be i64");
    if (node_.op == Op::ordinal) return {DType::i64, last.shape()};
    if (node_.op == Op::bits_of) {
      const bool is_single = size_of(last.dtype()) == 4;
      expect(is_single || size_of(last.dtype()) == 8, "the operand must have 32 or 64 bits");
      if (is_float(last.dtype())) return {is_single ? DType::i32 : DType::i64, last.shape()};
      return {is_single ? DType::f32 : DType::f64, last.shape()};
    }
    if (node_.op == Op::cast) return {declared().dtype, last.shape()};
    return {is_comparison(node_.op) ? DType::boolean : last.dtype(), last.shape()};
  }

  Type concat() const {
    expect_same_dtype();
    const std::int64_t axis = expect_axis(node_.integer("axis"));
    const Axes others = all_axes(x().rank(), {axis});
    Type type = x().type();
    type.shape[axis] = 0;
    for (const Value& part : operands_) {
      expect(part.rank() == x().rank() && take(part.shape(), others) == take(x().shape(), others),
             "the shapes differ outside axis {}", axis);
      type.shape[axis] += part.size(axis);
    }
    return type;
  }

  /// The common shape of the operands from `first` on, which index the axes of operand 0.
  const Shape& indices_from(std::int64_t first) const {
    expect(x().rank() > 0 && std::ssize(operands_) == first + x().rank(),
           "there must be one index for each axis");
    const Shape& shape = operands_.back().shape();
    for (auto i = first; i < std::ssize(operands_); ++i) {
      expect(operands_[i].dtype() == DType::i64, "the indices must be i64");
      expect(operands_[i].shape() == shape, "the indices differ in shape");
    }
    return shape;
  }

  Type scatter() const {
    const Type updates{x().dtype(), indices_from(2)};
    expect(operands_[1].type() == updates, "the updates must be {}", updates);
    if (node_.has("with")) expect_combiner();
    return x().type();
  }

  Type reduce() const {
    expect_combiner();
    Type type = x().type();
    for (const std::int64_t axis : node_.integers("axes")) type.shape[expect_axis(axis)] = 1;
    return type;
  }

  Type scan() const {
    expect_combiner();
    expect_axis(node_.integer("axis"));
    return x().type();
  }

  Type sort() const {
    expect(x().dtype() == DType::i64, "the keys must be i64");
    Type type = x().type();
    Sym& extent = type.shape[expect_axis(node_.integer("axis"))];
    const auto& count = node_.get<Sym>("count");
    expect(typical(count) >= 0, "the count {} is negative", count);
    expect_reach(0, {count}, {1}, extent);
    extent = count;
    return type;
  }

  bool can_multiply(DType left, DType right, const ProductFormat& format) const {
    const bool is_packed = node_.op == Op::packed_matmul;
    if (format.code_bits != 0) {
      return (left == DType::f32 || left == DType::bf16) && right == DType::i32 &&
             format.parts == 1 && (format.code_bits == 4 || format.code_bits == 8);
    }
    if (format.parts > 1) return left == DType::f32 && right == (is_packed ? DType::bf16 : left);
    if (is_float(right)) return left == right || left == math_type(right);
    if (left == DType::f32) return right == DType::i8;
    return bytes_of(right) == 1 && (left == DType::u8 || left == DType::i8 || left == DType::i16);
  }

  Type matmul() const {
    const Value& b = operands_[1];
    const ProductFormat format = node_.product_format();
    expect(can_multiply(x().dtype(), b.dtype(), format), "it cannot multiply these dtypes");
    Type type{is_float(x().dtype()) ? math_type(x().dtype()) : DType::i32, x().shape()};
    if (node_.op == Op::matmul) {
      expect_matrices();
      expect(x().size(-1) == b.size(-2), "the inner sizes {} and {} differ", x().size(-1),
             b.size(-2));
      type.shape.back() = b.size(-1);
      return type;
    }
    const Axes batch = all_axes(x().rank() - 2);
    const bool may_be_plain = is_float(x().dtype()) && format.parts == 1;
    expect(format.terms == most_terms(format.parts > 1 ? b.dtype() : x().dtype()) ||
               (format.terms == 1 && may_be_plain && most_terms(x().dtype()) > 0),
           "no engine takes {} such term(s) at once", format.terms);
    expect(x().rank() >= 2 && b.rank() == x().rank() + 1 && !declared().shape.empty() &&
               take(b.shape(), batch) == take(x().shape(), batch) && b.size(-1).is_constant() &&
               mod(b.size(-1), format.elements()) == 0 &&
               b.size(-2) * format.rows() == x().size(-1) &&
               b.size(-3) == ceil_div(declared().shape.back() * format.elements(), b.size(-1)),
           "the panels do not hold the columns of {}", declared());
    type.shape.back() = declared().shape.back();
    return type;
  }

  /// Each row is a plain product, with a batch of all the matrices.
  Type routed_matmul() const {
    const Value& b = operands_[1];
    expect(x().rank() >= 2 && b.rank() >= 3 && b.size(0).is_constant() && b.size(0) != 0,
           "it takes rows, and a constant number of matrices");
    Type type{DType::i64, x().shape()};
    type.shape.back() = 1;
    expect(operands_[2].type() == type, "the routes must be {}", type);
    Graph scratch;
    scratch.adopt_symbols(*node_.graph);
    const auto input = [&](const Type& it) {
      return scratch.add(Op::input, {}, {{"strides", contiguous_strides(it.shape)}}, it);
    };
    const Value plain =
        scratch.add(node_.has_panels() ? Op::packed_matmul : Op::matmul,
                    {input({x().dtype(), {b.size(0), 1, x().size(-1)}}), input(b.type())},
                    node_.attributes, declared());
    type.shape.back() = plain.size(-1);
    return {plain.dtype(), type.shape};
  }

  Type dequantize() const {
    expect(!is_float(x().dtype()) && bytes_of(x().dtype()) == 1 && x().rank() >= 2 &&
               std::ranges::all_of(x().shape(), &Sym::is_constant),
           "it takes i8 or u8, with two or more axes of constant sizes");
    Type scales{DType::f32, Shape(x().rank(), 1)};
    scales.shape[0] = x().size(0);
    expect(operands_[1].type() == scales, "the scales must be {}", scales);
    Type type{DType::f32, x().shape()};
    Sym& last = type.shape.back();
    if (x().dtype() == DType::u8) {
      expect(mod(last, nibbles::kGroupBytes) == 0, "a group has {} bytes", nibbles::kGroupBytes);
      last = floor_div(last, nibbles::kGroupBytes) * nibbles::kGroup;
    }
    expect(last.constant() < kHadamardBlock || mod(last, kHadamardBlock) == 0,
           "rows of {} or more weights must be whole blocks of that many", kHadamardBlock);
    return type;
  }

  Type attention() const {
    expect(operands_.size() >= 3 && operands_.size() <= 5, "it takes query, key, value and mask");
    expect(is_float(x().dtype()), "it is not defined for {}", x().dtype());
    expect_matrices();
    node_.get<double>("scale");
    const Value& keys = operands_[1];
    const Value& values = operands_[2];
    expect(keys.dtype() == values.dtype() &&
               (x().dtype() == keys.dtype() || x().dtype() == math_type(keys.dtype())),
           "the dtypes differ");
    expect(x().size(-1) == keys.size(-1), "queries and keys differ in width");
    expect(keys.size(-2) == values.size(-2), "keys and values differ in number");
    Type type{math_type(x().dtype()), x().shape()};
    type.shape.back() = keys.size(-2);
    if (operands_.size() == 5) {
      expect(operands_[4].dtype() == DType::i64 && operands_[4].size(-1) == 3 &&
                 x().size(-2) == keys.size(-2),
             "packed sequences need three i64 each, and as many keys as queries");
      type.shape.back() = operands_[3].size(-1);
    }
    expect(operands_.size() == 3 ||
               Type{math_type(operands_[3].dtype()), operands_[3].shape()} == type,
           "the mask must be {}", type);
    type.shape.back() = values.size(-1) + (node_.has("lse") ? 1 : 0);
    return type;
  }

  /// What the two kinds of ruled attention share. It gives the type of the output.
  Type ruled_attention(std::size_t rule_results) const {
    const std::ptrdiff_t matrices = matrices_of_ruled(node_);
    expect(std::ssize(operands_) >= matrices && x().rank() >= 2 && is_float(x().dtype()) &&
               operands_[1].rank() == x().rank() && operands_[2].rank() == x().rank(),
           "it takes {} matrices first", matrices);
    node_.get<double>("scale");
    const Sym& queries = x().size(-2);
    const Sym& keys = operands_[1].size(-2);
    expect_operand(1, like_x(x().dtype(), keys, x().size(-1)));
    expect_operand(2, like_x(x().dtype(), keys, operands_[2].size(-1)));
    if (node_.has("block")) {
      const Shape& block = expect_one_each("block", {queries, keys});
      expect(typical(block[0]) > 0 && typical(block[1]) > 0, "its blocks are empty");
      expect_operand(matrices - 1,
                     like_x(DType::i32, ceil_div(queries, block[0]), ceil_div(keys, block[1])));
    }
    const Type scores = like_x(math_type(x().dtype()), queries, keys);
    std::vector<Type> given = types_of({operands_.begin() + matrices, operands_.end()});
    given.insert(given.begin(), scores);
    std::vector<Type> wanted(rule_results + (node_.has("gain") ? 1 : 0), scores);
    wanted[1].dtype = DType::boolean;
    expect(outputs_of("rule", given) == wanted, "its rule must give {}", bracketed(wanted));
    expect_inlinable(*node_.get<Body>("rule"), node_.has("gain"));
    return like_x(scores.dtype, queries, operands_[2].size(-1));
  }

  Type flex_attention() const {
    Type type = ruled_attention(2);
    type.shape.back() += node_.has("lse") ? 1 : 0;
    return type;
  }

  Type attention_backward() const {
    constexpr std::int64_t kMostParts = 64;
    const Type output = ruled_attention(3);
    expect_operand(3, {x().dtype(), output.shape});
    for (const int column : {4, 5}) expect_operand(column, like_x(output.dtype, x().size(-2), 1));
    const std::int64_t parts = node_.integer("parts");
    expect(parts >= 1 && parts <= kMostParts, "it takes from 1 to {} parts", kMostParts);
    return like_x(output.dtype, x().size(-2) * parts + operands_[1].size(-2) * 2,
                  max(x().size(-1), output.shape.back()));
  }

  Type softmax() const {
    expect(!is_half(x().dtype()), "it must be in f32 or f64");
    expect_axis(node_.integer("axis"));
    return x().type();
  }

  Type hadamard() const {
    expect(x().dtype() == DType::f32 && x().rank() > 0 && mod(x().size(-1), kHadamardBlock) == 0,
           "it takes rows of f32, in whole blocks of {}", kHadamardBlock);
    return x().type();
  }

  Type convolution() const {
    const Value& weight = operands_[1];
    const Shape& shape = declared().shape;
    const std::int64_t groups = node_.integer("groups");
    expect(!is_half(x().dtype()) && weight.dtype() == x().dtype(), "both must be f32, or f64");
    expect(x().rank() > 2 && weight.rank() == x().rank() && std::ssize(shape) == x().rank() &&
               shape[0] == x().size(0) && shape[1] == weight.size(0),
           "the result cannot be {}", shape);
    expect(groups > 0 && x().size(1) == weight.size(1) * groups && typical(shape[1]) % groups == 0,
           "the channels do not fit {} group(s)", groups);
    const Shape places(shape.begin() + 2, shape.end());
    const Axes steps = evaluate(expect_one_each("steps", places), {});
    const Axes dilation = evaluate(expect_one_each("dilation", places), {});
    for (std::size_t i = 0; i < places.size(); ++i) {
      expect(steps[i] > 0 && dilation[i] > 0, "the steps and the dilation must be positive");
      expect_reach(0, {places[i], weight.shape()[i + 2]}, {steps[i], dilation[i]},
                   x().shape()[i + 2]);
    }
    return {x().dtype(), shape};
  }

  // --- Helpers ---

  const Value& x() const { return operands_.front(); }
  const Type& declared() const { return node_.results.front(); }
  std::int64_t typical(const Sym& size) const { return size.evaluate(node_.graph->symbols); }

  static bool has_division(const Sym& size) {
    bool found = false;
    size.for_each_atom([&](const Atom& atom) { found |= !atom.is_variable(); });
    return found;
  }

  template <class... Args>
  void expect(bool holds, fmt::format_string<Args...> reason, Args&&... args) const {
    if (holds) return;
    fail("{}({}): {}", node_.op, join(operands_, ", ", &Value::type),
         fmt::format(reason, std::forward<Args>(args)...));
  }

  const Shape& expect_one_each(std::string_view attribute, const Shape& shape) const {
    const auto& list = node_.get<Shape>(attribute);
    expect(list.size() == shape.size(), "{} {} do not fit the shape {}", attribute, list, shape);
    return list;
  }

  std::int64_t expect_axis(std::int64_t axis) const {
    expect(axis >= 0 && axis < x().rank(), "there is no axis {}", axis);
    return axis;
  }

  /// Symbolic sizes are checked at their typical values. The caller vouches for the others.
  void expect_reach(const Sym& start, const Shape& sizes, const Shape& steps,
                    const Sym& extent) const {
    const auto depends_on_data = [&](const Sym& size) {
      return node_.graph->depends_on_data(size);
    };
    if (typical(element_count(sizes)) == 0 ||
        std::ranges::any_of(concatenated(sizes, {start, extent}), depends_on_data)) {
      return;
    }
    Sym low = typical(start);  // Unlike a plain integer, it notices overflow.
    Sym high = low;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const std::int64_t travel = typical((sizes[i] - 1) * steps[i]);
      (travel < 0 ? low : high) += travel;
    }
    expect(low.constant() >= 0 && high.constant() < typical(extent),
           "it reaches from {} to {}, in {} elements", low, high, extent);
  }

  Shape expect_measured(Shape symbols) const {
    for (const Sym& symbol : symbols) {
      expect(symbol.as_atom() != nullptr && node_.graph->measured.contains(symbol.as_atom()->name),
             "{} is not a measured symbol", symbol);
    }
    return symbols;
  }

  void expect_combiner() const {
    const Op op = node_.combiner();
    expect(identity_of(op, x().dtype()) && info(op).accepts(x().dtype()), "cannot combine with {}",
           op);
    expect(node_.op == Op::scatter || !is_half(x().dtype()), "it must accumulate in f32 or f64");
  }

  void expect_same_dtype() const {
    for (const Value& operand : operands_)
      expect(operand.dtype() == x().dtype(), "the dtypes differ");
  }

  /// Matrices in the batch of the first operand.
  Type like_x(DType dtype, const Sym& rows, const Sym& columns) const {
    return {dtype, concatenated(take(x().shape(), all_axes(x().rank() - 2)), {rows, columns})};
  }

  void expect_operand(std::ptrdiff_t position, const Type& type) const {
    expect(operands_[position].type() == type, "operand {} must be {}", position, type);
  }

  void expect_matrices() const {
    const Axes batch = all_axes(x().rank() - 2);
    for (const Value& operand : operands_) {
      expect(operand.rank() >= 2 && operand.rank() == x().rank() &&
                 take(operand.shape(), batch) == take(x().shape(), batch),
             "the operands must be equal batches of matrices");
    }
  }

  const Node& node_;
  const std::vector<Value>& operands_;
};

}  // namespace

std::vector<Type> infer_results(const Node& node) { return Rules(node).results(); }

}  // namespace tilestitch::ir
