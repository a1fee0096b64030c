#include "compiler/ops/counted_loop.h"

#include <algorithm>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {

CountedLoop::CountedLoop(Graph& outer, Sym count, bool is_reversed)
    : outer_(outer), count_(std::move(count)), is_reversed_(is_reversed) {
  body_.adopt_symbols(outer);
  body_.origin = outer.origin;
  const Value first = read(size_value(outer, is_reversed ? count_ - 1 : 0));
  carry(first, first + like(first, is_reversed ? -1.0 : 1.0));
}

Value CountedLoop::read(Value outer) {
  operands_.push_back(outer);
  return input_for(body_, outer);
}

void CountedLoop::stack(Value row) {
  const Value all =
      read(expand(literal(outer_, 0.0, row.dtype()), concatenated({count_}, row.shape())));
  carry(all, index_put(all, {position()}, row, std::nullopt, false));
}

std::vector<Value> CountedLoop::run() {
  Axes order;  // A while_loop carries its first operands.
  for (const auto& [current, next] : carried_) {
    order.push_back(body_.position_of(current));
    body_.outputs.push_back(next);
  }
  std::ranges::copy(all_axes(std::ssize(operands_), order), std::back_inserter(order));

  const auto test = std::make_shared<Graph>();
  const auto step = std::make_shared<Graph>();
  test->adopt_symbols(body_);
  step->adopt_symbols(body_);
  std::vector<Value> operands;
  std::vector<Value> arguments(operands_.size());
  for (const std::int64_t it : order) {
    operands.push_back(operands_[it]);
    input_for(*test, operands_[it]);
    arguments[it] = input_for(*step, operands_[it]);
  }
  test->origin = body_.origin;
  test->outputs = {
      not_equal(test->inputs().front(), size_value(*test, is_reversed_ ? -1 : count_))};
  step->outputs = inline_body(body_, *step, arguments);
  const std::vector<Value> results = while_loop(test, step, operands);
  return {results.begin() + 1, results.end()};
}

}  // namespace tilestitch::ops
