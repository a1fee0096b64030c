// Einsum, as a series of matrix products. Every operand first gets an axis for each label, in one
// order, with size 1 for the labels that it lacks.
#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "base/check.h"
#include "base/limits.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// Choosing the order of the products takes the cube of this.
constexpr int kMostFactors = 32;

/// A letter is its code. The axes under an ellipsis count up to -1.
using Labels = std::vector<std::int64_t>;

std::int64_t letters_in(std::string_view term) {
  return std::ssize(term) - (term.find("...") == std::string_view::npos ? 0 : 3);
}

Labels labels_in(std::string_view term, std::int64_t unnamed) {
  Labels labels;
  const std::size_t ellipsis = term.find("...");
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      for (std::int64_t label = -unnamed; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else if (const auto letter = static_cast<unsigned char>(term[i]);
               letter < 128 && std::isalpha(letter) != 0) {
      labels.push_back(letter);
    } else {
      fail("the term '{}' may have only letters and one ellipsis", term);
    }
  }
  return labels;
}

struct Equation {
  std::vector<Labels> operands;
  Labels all;  ///< Those of the result come first.
  std::int64_t result_rank = 0;
};

Equation parse_equation(std::string text, const std::vector<Value>& operands) {
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow) + ',';
  if (std::ranges::count(left, ',') != std::ssize(operands))
    fail("the equation '{}' does not have a term for each of {} inputs", text, operands.size());
  Equation equation;
  Labels used;
  std::int64_t most_unnamed = 0;
  for (std::size_t start = 0; const Value& operand : operands) {
    const std::string term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const std::int64_t unnamed = operand.rank() - letters_in(term);
    const Labels& labels = equation.operands.emplace_back(labels_in(term, unnamed));
    if (std::ssize(labels) != operand.rank())
      fail("the term '{}' does not suit {}", term, operand.type());
    used.insert(used.end(), labels.begin(), labels.end());
    most_unnamed = std::max(most_unnamed, unnamed);
  }
  Labels& all = equation.all;
  if (arrow != std::string::npos) {
    all = labels_in(text.substr(arrow + 2), most_unnamed);
  } else {
    for (const std::int64_t label : std::set(used.begin(), used.end())) {
      if (label < 0 || std::ranges::count(used, label) == 1) all.push_back(label);
    }
  }
  for (const std::int64_t label : all) {
    if (std::ranges::count(all, label) > 1 || std::ranges::count(used, label) == 0)
      fail("the result of '{}' repeats a letter, or has one that no input has", text);
  }
  equation.result_rank = std::ssize(all);
  for (const std::int64_t label : used) {
    if (std::ranges::count(all, label) == 0) all.push_back(label);
  }
  limits::kRank.expect(std::ssize(all));
  return equation;
}

/// The axes of x become those `axes` of a tensor of this rank.
Value spread_over(Value x, const Axes& axes, std::int64_t rank) {
  Axes order = all_axes(x.rank());
  std::ranges::sort(order, {}, [&](std::int64_t it) { return axes[it]; });
  Shape shape(rank, 1);
  for (std::int64_t i = 0; i < x.rank(); ++i) shape[axes[i]] = x.size(i);
  return ops::reshape(ops::permute(x, order), shape);
}

/// A label that repeats takes a diagonal.
Value with_all_labels(Builder& builder, Value x, const Labels& labels, const Labels& all) {
  Axes axes;
  for (const std::int64_t label : labels)
    axes.push_back(std::ranges::find(all, label) - all.begin());
  if (std::set(axes.begin(), axes.end()).size() == axes.size())
    return spread_over(x, axes, std::ssize(all));
  Shape shape(all.size(), 1);
  for (std::int64_t i = 0; i < x.rank(); ++i) {
    const auto first = std::ranges::find(axes, axes[i]) - axes.begin();
    shape[axes[i]] = builder.equate(x.size(first), x.size(i));
  }
  ops::Subscripts subscripts;
  for (const std::int64_t axis : axes) subscripts.emplace_back(ops::iota(x.graph(), shape, axis));
  return ops::index(x, subscripts, false);
}

Value summed_over(Value x, const Axes& axes) {
  return axes.empty() ? x : ops::reduce(Op::add, x, axes, true);
}

/// The product of two factors, summed over the axes that nothing else `needs`.
struct Contraction {
  Contraction(Value a, Value b, const std::vector<bool>& needs) : left(a), right(b) {
    for (std::int64_t axis = 0; axis < a.rank(); ++axis) {
      if (a.size(axis) != 1 && b.size(axis) != 1) {
        (needs[axis] ? batch : depth).push_back(axis);
      } else if (a.size(axis) != 1) {
        (needs[axis] ? rows : left_only).push_back(axis);
      } else if (b.size(axis) != 1) {
        (needs[axis] ? columns : right_only).push_back(axis);
      }
    }
    if (rows.empty() || columns.empty() || rows.back() < columns.back()) return;
    // The result then needs no transposing.
    std::swap(left, right);
    std::swap(rows, columns);
    std::swap(left_only, right_only);
  }

  Shape shape() const {
    return concatenated(take(left.shape(), joined(batch, rows)), take(right.shape(), columns));
  }

  Value result() const {
    const Value a = summed_over(left, left_only);
    const Value b = summed_over(right, right_only);
    if (depth.empty()) return a * b;
    const Value product = ops::matmul(matrices(a, rows, depth), matrices(b, depth, columns));
    return spread_over(ops::reshape(product, shape()), joined(joined(batch, rows), columns),
                       left.rank());
  }

  Value matrices(Value x, const Axes& down, const Axes& across) const {
    const Axes order = joined(joined(batch, down), across);
    const Shape matrix{element_count(take(x.shape(), down)),
                       element_count(take(x.shape(), across))};
    return ops::reshape(ops::permute(x, joined(all_axes(x.rank(), order), order)),
                        concatenated(take(x.shape(), batch), matrix));
  }

  static Axes joined(Axes front, const Axes& back) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
  }

  Value left, right;
  Axes batch, rows, columns, depth, left_only, right_only;
};

/// Replaces the two factors whose product is the smallest by that product.
void contract_two(Builder& builder, std::vector<Value>& factors, std::int64_t result_rank) {
  const auto contraction = [&](std::int64_t first, std::int64_t second) {
    std::vector<bool> needs(result_rank, true);
    needs.resize(factors[0].rank());
    for (const std::int64_t other : all_axes(std::ssize(factors), {first, second})) {
      for (std::int64_t axis = result_rank; axis < std::ssize(needs); ++axis)
        needs[axis] = needs[axis] || factors[other].size(axis) != 1;
    }
    return Contraction(factors[first], factors[second], needs);
  };
  std::vector<std::array<std::int64_t, 3>> choices;
  for (std::int64_t second = 1; second < std::ssize(factors); ++second) {
    for (std::int64_t first = 0; first < second; ++first)
      choices.push_back(
          {builder.typical(element_count(contraction(first, second).shape())), first, second});
  }
  const auto [size, first, second] = std::ranges::min(choices);
  factors[first] = contraction(first, second).result();
  factors.erase(factors.begin() + second);
}

Operands einsum(Call& call) {
  std::vector<Value> factors = call.inputs();
  if (call.input_count() > kMostFactors) fail("it can have at most {} inputs", kMostFactors);
  const DType dtype = call[0].dtype();
  const Equation equation = parse_equation(call.attribute("equation").texts.at(0), factors);
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (factors[i].dtype() != dtype) fail("its inputs must have one dtype");
    const Value wide = ops::cast(factors[i], is_float(dtype) ? math_type(dtype) : DType::i64);
    factors[i] = with_all_labels(call.builder(), wide, equation.operands[i], equation.all);
  }
  factors = call.builder().reconciled(std::move(factors));
  while (factors.size() > 1) contract_two(call.builder(), factors, equation.result_rank);
  const Axes kept = all_axes(equation.result_rank);
  Axes summed = all_axes(factors[0].rank(), kept);
  std::erase_if(summed, [&](std::int64_t it) { return factors[0].size(it) == 1; });
  const Value result = summed_over(factors[0], summed);
  return {ops::cast(ops::reshape(result, take(result.shape(), kept)), dtype)};
}

}  // namespace

Operators einsum_operators() { return {{"Einsum", einsum, "equation"}}; }

}  // namespace tilestitch::onnx
