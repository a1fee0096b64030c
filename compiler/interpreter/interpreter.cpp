#include "compiler/interpreter/interpreter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/check.h"
#include "runtime/strided.h"

namespace tilestitch::ir {
namespace {

Number at(const Tensor& tensor, const Sizes& index) {
  return read_element(tensor.raw_data(), tensor.dtype(), offset_of(index, tensor.strides()));
}

void set(const Tensor& tensor, const Sizes& index, Number value) {
  write_element(tensor.raw_data(), tensor.dtype(), offset_of(index, tensor.strides()), value);
}

/// The element at `row` and `column` of the matrix that `index` lies in.
double matrix_at(const Tensor& tensor, Sizes index, std::int64_t row, std::int64_t column) {
  index.end()[-2] = row;
  index.back() = column;
  return as_double(at(tensor, index));
}

constexpr std::int64_t kHalfGroup = nibbles::kGroup / 2;

/// Weight number `k` of a row, from its byte and from its group's step and lowest integer.
double from_nibbles(double byte, std::int64_t k, double step, double lowest) {
  const int half = static_cast<int>(byte) >> (k % nibbles::kGroup < kHalfGroup ? 0 : 4) & 0xF;
  return static_cast<std::int8_t>(
      static_cast<int>(lowest + std::min<double>(step, nibbles::kLargestStep) * half));
}

/// Computes one node. Its operands and its result are row-major.
class Evaluation {
 public:
  Evaluation(const Node& node, const std::vector<Tensor>& operands, const Bindings& symbols)
      : node_(node),
        operands_(operands),
        symbols_(symbols),
        result_(Tensor::empty(evaluate(node.type().shape, symbols), node.type().dtype)) {}

  Tensor run() const {
    switch (node_.op) {
      case Op::constant: return node_.get<Tensor>("data");
      case Op::literal: return fill([&](const Sizes&) { return literal(); });
      case Op::iota: return fill([](const Sizes& index) { return index[0]; });
      case Op::copy:
      case Op::reshape: return view(0, result_.strides());
      case Op::permute: return permute();
      case Op::broadcast: return broadcast();
      case Op::slice: return slice();
      case Op::strided: return view(node_.get<Sym>("offset").evaluate(symbols_), list("strides"));
      case Op::concat: return fill([&](const Sizes& index) { return concat(index); });
      case Op::gather: return fill([&](const Sizes& index) { return at(x(), place(1, index)); });
      case Op::scatter: return scatter();
      case Op::reduce:
      case Op::scan: return accumulate();
      case Op::sort: return sort();
      case Op::matmul:
      case Op::routed_matmul:
      case Op::packed_matmul: return fill([&](const Sizes& index) { return matmul(index); });
      case Op::attention: return attention();
      case Op::dequantize: return fill([&](const Sizes& index) { return dequantize(index); });
      default: return fill([&](const Sizes& index) { return elementwise(index); });
    }
  }

 private:
  const Tensor& x() const { return operands_.front(); }
  Sizes list(std::string_view name) const { return evaluate(node_.get<Shape>(name), symbols_); }

  template <class Element>
  Tensor fill(const Element& element) const {
    for_each_index(result_.shape(),
                   [&](const Sizes& index) { set(result_, index, element(index)); });
    return result_;
  }

  Tensor view(std::int64_t offset, const Sizes& strides) const {
    return fill([&](const Sizes& index) {
      return read_element(x().raw_data(), x().dtype(), offset + offset_of(index, strides));
    });
  }

  Number literal() const {
    if (is_float(result_.dtype())) return node_.get<double>("value");
    return node_.get<Sym>("value").evaluate(symbols_);
  }

  Tensor permute() const {
    Sizes strides;
    for (const std::int64_t axis : list("axes")) strides.push_back(x().strides()[axis]);
    return view(0, strides);
  }

  Tensor broadcast() const {
    Sizes strides = x().strides();
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (x().shape()[axis] == 1) strides[axis] = 0;
    }
    return view(0, strides);
  }

  Tensor slice() const {
    Sizes strides = list("steps");
    for (std::size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= x().strides()[axis];
    return view(offset_of(list("starts"), x().strides()), strides);
  }

  Number elementwise(const Sizes& index) const {
    std::vector<Number> elements;
    elements.reserve(operands_.size());
    for (const Tensor& operand : operands_) elements.push_back(at(operand, index));
    return interpret_element(node_.op, elements, result_.dtype());
  }

  Number concat(Sizes index) const {
    const std::int64_t axis = node_.integer("axis");
    auto part = operands_.begin();
    while (index[axis] >= part->shape()[axis]) index[axis] -= (part++)->shape()[axis];
    return at(*part, index);
  }

  /// Where in operand 0 the index operands, which start at `first`, point.
  Sizes place(std::size_t first, const Sizes& index) const {
    Sizes place;
    for (const std::int64_t extent : x().shape()) {
      const auto given = std::get<std::int64_t>(at(operands_[first + place.size()], index));
      place.push_back(given < 0 && node_.has("wrap") ? given + extent : given);
      if (place.back() < 0 || place.back() >= extent) {
        fail<IndexError>("index {} is out of bounds for a dimension of size {}", given, extent);
      }
    }
    return place;
  }

  Tensor scatter() const {
    copy_elements(x(), result_);
    for_each_index(operands_[1].shape(), [&](const Sizes& index) {
      const Sizes target = place(2, index);
      Number value = at(operands_[1], index);
      if (node_.has("with")) {
        value = interpret_element(node_.combiner(), {at(result_, target), value}, result_.dtype());
      }
      set(result_, target, value);
    });
    return result_;
  }

  /// Floats accumulate in double, which makes this the more exact side of any comparison.
  Tensor accumulate() const {
    const bool scans = node_.op == Op::scan;
    const Op op = node_.combiner();
    const DType dtype = is_float(x().dtype()) ? DType::f64 : x().dtype();
    const Axes axes = scans ? Axes{node_.integer("axis")} : node_.integers("axes");
    std::vector<Number> totals(result_.numel(), identity_of(op, dtype).value_or(0.0));
    const auto total_at = [&](Sizes index) -> Number& {
      for (const std::int64_t axis : axes) index[axis] = 0;
      return totals[offset_of(index, result_.strides())];
    };
    for_each_index(x().shape(), [&](const Sizes& index) {
      Number& total = total_at(index);
      total = interpret_element(op, {total, at(x(), index)}, dtype);
      if (scans) set(result_, index, total);
    });
    return scans ? result_ : fill(total_at);
  }

  Tensor sort() const {
    const std::int64_t axis = node_.integer("axis");
    Sizes rows = result_.shape();
    const std::int64_t count = std::exchange(rows[axis], 1);
    Sizes order(x().shape()[axis]);
    for_each_index(rows, [&](Sizes index) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](std::int64_t position) {
        index[axis] = position;
        return std::get<std::int64_t>(at(x(), index));
      });
      for (index[axis] = 0; index[axis] < count; ++index[axis]) {
        set(result_, index, order[index[axis]]);
      }
    });
    return result_;
  }

  /// The element in row `k` of the column that `index` is in, from a packed_matmul's panels.
  double from_panels(Sizes index, std::int64_t k) const {
    const ProductFormat format = node_.product_format();
    const auto [terms, parts, has_nibbles, code_bits, has_small_weights] = format;
    const std::int64_t width = operands_[1].shape().back() / format.elements();
    const std::int64_t column = index.back() % width;
    index.insert(index.end() - 2, index.back() / width);
    const auto element = [&](std::int64_t place) {
      return matrix_at(operands_[1], index, k / format.rows(), place);
    };
    const auto place_of = [&](std::int64_t row) {
      return (row / format.terms * width + column) * format.terms + row % format.terms;
    };
    if (code_bits != 0) {
      const auto word = [&](std::int64_t row) {
        return static_cast<std::int32_t>(element(row * width + column));
      };
      const std::int64_t bit = k % format.rows() * format.code_bits;
      const std::int32_t code = word(bit / 32) << (32 - code_bits - bit % 32) >> (32 - code_bits);
      const double weight = double{std::bit_cast<float>(word(code_bits))} * code +
                            std::bit_cast<float>(word(code_bits + 1));
      return as_double(convert(convert(weight, DType::f32), x().dtype()));
    }
    if (!has_nibbles)
      return element(place_of(k % terms)) + (parts > 1 ? element(place_of(k % terms + terms)) : 0);
    const std::int64_t step = kHalfGroup * width + 2 * column;
    return from_nibbles(element(place_of(k % kHalfGroup)), k, element(step), element(step + 1));
  }

  /// An index into the matrix that a routed_matmul's row takes.
  Sizes routed(Sizes index) const {
    const std::int64_t column = std::exchange(index.back(), 0);
    const auto route = std::get<std::int64_t>(at(operands_[2], index));
    const std::int64_t count = operands_[1].shape()[0];
    if (route < 0 || route >= count)
      fail<IndexError>("index {} is out of bounds for a dimension of size {}", route, count);
    return {route, 0, column};
  }

  Number matmul(const Sizes& index) const {
    const Sizes right = node_.op == Op::routed_matmul ? routed(index) : index;
    double sum = 0;
    for (std::int64_t k = 0; k < x().shape().back(); ++k) {
      sum += matrix_at(x(), index, index.end()[-2], k) *
             (node_.has_panels() ? from_panels(right, k)
                                 : matrix_at(operands_[1], right, k, index.back()));
    }
    return is_float(result_.dtype()) ? Number(sum) : Number(static_cast<std::int64_t>(sum));
  }

  Number dequantize(const Sizes& index) const {
    const auto code = [&](std::int64_t place) {
      return matrix_at(x(), index, index.end()[-2], place);
    };
    const auto integer = [&](std::int64_t k) {
      if (x().dtype() == DType::i8) return code(k);
      const std::int64_t group = k / nibbles::kGroup * nibbles::kGroupBytes;
      return from_nibbles(code(group + k % kHalfGroup), k, code(group + kHalfGroup),
                          code(group + kHalfGroup + 1));
    };
    const double scale = operands_[1].data()[index[0]];
    if (result_.shape().back() < kHadamardBlock) return scale * integer(index.back());
    const std::int64_t within = index.back() % kHadamardBlock;
    double sum = 0;
    for (std::int64_t k = 0; k < kHadamardBlock; ++k)
      sum += hadamard_sign(within, k) * integer(index.back() - within + k);
    return scale * sum / std::sqrt(kHadamardBlock);
  }

  struct Keys {
    std::int64_t first;
    std::int64_t count;
    bool is_masked;
  };

  /// Those of the query at `index`: all, or if it is packed those of its own sequence.
  Keys keys_for(const Sizes& index) const {
    if (operands_.size() < 5) return {0, operands_[1].shape().end()[-2], operands_.size() == 4};
    for (std::int64_t row = 0; row < operands_[4].shape().end()[-2]; ++row) {
      const auto entry = [&](int column) {
        return static_cast<std::int64_t>(matrix_at(operands_[4], index, row, column));
      };
      if (index.end()[-2] < entry(0) + entry(1)) return {entry(0), entry(1), entry(2) != 0};
    }
    internal_error("a query is in no sequence");
  }

  /// The softmax of one query's scores, and their log-sum-exp. A query that may see no key gets
  /// zeros for both, unless it is strict.
  std::pair<std::vector<double>, double> attention_weights(const Sizes& index) const {
    const std::int64_t query = index.end()[-2];
    auto [first, keys, is_masked] = keys_for(index);
    if (node_.has("causal")) keys = std::min(keys, query - first + 1);
    std::vector<double> weights(keys);
    double peak = std::numeric_limits<double>::lowest();
    for (std::int64_t key = 0; key < keys; ++key) {
      for (std::int64_t d = 0; d < x().shape().back(); ++d) {
        weights[key] +=
            matrix_at(x(), index, query, d) * matrix_at(operands_[1], index, first + key, d);
      }
      weights[key] *= node_.get<double>("scale");
      const double mask = is_masked ? matrix_at(operands_[3], index, query, key) : 0;
      if (!node_.has("replaces")) weights[key] += mask;
      if (node_.has("replaces") && is_masked && !std::isnan(mask)) weights[key] = mask;
      peak = std::max(peak, weights[key]);
    }
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight - peak);
    for (double& weight : weights) weight = sum == 0 && !node_.has("strict") ? 0 : weight / sum;
    return {weights, sum == 0 && !node_.has("strict") ? 0 : peak + std::log(sum)};
  }

  Tensor attention() const {
    std::vector<double> weights;
    double log_sum_exp = 0;
    return fill([&](const Sizes& index) {
      if (index.back() == 0) std::tie(weights, log_sum_exp) = attention_weights(index);
      if (index.back() == operands_[2].shape().back()) return log_sum_exp;
      const std::int64_t first = keys_for(index).first;
      double sum = 0;
      for (std::int64_t key = 0; key < std::ssize(weights); ++key) {
        sum += weights[key] * matrix_at(operands_[2], index, first + key, index.back());
      }
      return sum;
    });
  }

  const Node& node_;
  const std::vector<Tensor>& operands_;
  const Bindings& symbols_;
  Tensor result_;
};

}  // namespace

Tensor interpret_node(const Node& node, const std::vector<Tensor>& operands,
                      const Bindings& symbols) {
  return Evaluation(node, operands, symbols).run();
}

}  // namespace tilestitch::ir
