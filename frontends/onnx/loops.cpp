#include "frontends/onnx/loops.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"
#include "frontends/onnx/idioms.h"

namespace tilestitch::onnx {
namespace {

using Values = std::vector<Value>;

constexpr std::int64_t kTypicalCount = 32;

Values joined(Values front, const Values& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Values part_of(const Values& all, std::size_t first, std::size_t count) {
  const auto start = all.begin() + static_cast<std::ptrdiff_t>(first);
  return {start, start + static_cast<std::ptrdiff_t>(count)};
}

/// A body that takes `operands`, and returns what `compute` makes of them. No caller vouches for
/// the sizes within it, so it checks them itself.
ir::Body body_over(Builder& outer, const Values& operands,
                   const std::function<Values(ir::Graph&, const Values&)>& compute) {
  ir::Graph graph;
  graph.adopt_symbols(outer.graph());
  Values inputs;
  for (const Value& it : operands) inputs.push_back(ops::input_for(graph, it));
  graph.origin = outer.graph().origin;
  graph.outputs = compute(graph, inputs);
  return std::make_shared<const ir::Graph>(ir::check_all_sizes(rewrite_idioms(graph)));
}

bool is_known_to(Builder& outer, const Sym& size) {
  bool is_known = true;
  size.for_each_atom([&](const Atom& it) {
    is_known &= !it.is_variable() || outer.graph().symbols.contains(it.name);
  });
  return is_known;
}

Shape all_sizes_of(const Values& values) {
  Shape sizes;
  for (const Value& it : values) sizes = concatenated(std::move(sizes), it.shape());
  return sizes;
}

/// One size for each pair that the branches give. A size that is measured within a branch cannot
/// leave it, so `rehearse` then runs the branch once for its sizes alone.
Shape sizes_after_branch(Builder& builder, Value condition, const Shape& ones, Shape others,
                         const std::function<Values()>& rehearse) {
  std::optional<Sym> is_chosen;
  Values rehearsed;
  for (std::size_t i = 0; i < ones.size(); ++i) {
    if (!is_known_to(builder, ones[i]) || !is_known_to(builder, others[i])) {
      if (rehearsed.empty()) rehearsed = rehearse();
      others[i] = builder.measure(rehearsed[i], kTypicalCount);
    } else if (ones[i] != others[i]) {
      if (!is_chosen) is_chosen = builder.measure(condition, 1);
      others[i] += *is_chosen * (ones[i] - others[i]);
    }
  }
  return others;
}

/// Has the body return what it was given again, in sizes that are spelled the same.
void close_cycle(Builder& body, const Values& given, Values& next) {
  if (next.size() != given.size()) fail("its body returns too few values");
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Bindings& typical = body.graph().symbols;
    if (next[i].dtype() != given[i].dtype() ||
        evaluate(next[i].shape(), typical) != evaluate(given[i].shape(), typical))
      fail("an iteration takes {}, but hands on {}", given[i].type(), next[i].type());
    next[i] = body.with_shape(next[i], given[i].shape());
  }
}

bool may_stop(Builder& step) {
  return ops::as_literal(step.graph().outputs.front()) != Number(std::int64_t{1});
}

/// How many iterations' rows cost little to make room for, whether or not they come.
Sym room_for(const Values& rows) {
  constexpr std::int64_t kMostRows = 1024;
  constexpr std::int64_t kMostElements = 1 << 20;
  Sym each = 1;
  for (const Value& row : rows) each += element_count(row.shape());
  return min(floor_div(Sym(kMostElements), each) + 1, Sym(kMostRows));
}

Value at_most_last(Value position, Value stack) {
  return ops::clamp(position, std::nullopt, ops::size_value(position.graph(), stack.size(0) - 1));
}

struct Outcome {
  Value count;
  Iteration last;
};

/// `step` takes the number, the carried values and those captured. It gives whether to go on, the
/// carried values and its rows. Rows for which the `stacks` are too short overwrite the last.
Outcome run_loop(Builder& outer, Builder& step, Value most, const Values& carried,
                 const Values& stacks) {
  ir::Graph& graph = outer.graph();
  const Values state{ops::size_value(graph, 0), ops::literal(graph, 1.0, DType::boolean)};
  const Values operands =
      joined(joined(joined(joined(state, carried), stacks), step.captured()), {most});
  const std::size_t first_stack = state.size() + carried.size();
  const auto test = [](ir::Graph& /*body*/, const Values& in) {
    return Values{ops::less(in[0], in.back()) & in[1]};
  };
  const auto advance = [&](ir::Graph& body, const Values& in) {
    const Values captured = part_of(in, first_stack + stacks.size(), step.captured().size());
    const Values out = ir::inline_body(
        step.graph(), body, joined(joined({in[0]}, part_of(in, 2, carried.size())), captured));
    Values next = joined({in[0] + ops::like(in[0], 1.0)}, part_of(out, 0, 1 + carried.size()));
    if (!may_stop(step)) next[1] = in[1];
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      const Value stack = in[first_stack + i];
      const Value place = may_stop(step) ? at_most_last(in[0], stack) : in[0];
      next.push_back(
          ops::index_put(stack, {place}, out[1 + carried.size() + i], std::nullopt, false));
    }
    return next;
  };
  const Values results = ops::while_loop(body_over(outer, operands, test),
                                         body_over(outer, operands, advance), operands);
  return {results[0],
          {part_of(results, state.size(), carried.size()),
           part_of(results, first_stack, stacks.size())}};
}

}  // namespace

Values choose_branch(Builder& builder, Value condition, const Branch& chosen,
                     const Branch& otherwise) {
  Builder first(&builder);
  Builder second(&builder);
  const Values& ones = first.graph().outputs = chosen(first);
  const Values& others = second.graph().outputs = otherwise(second);
  if (ones.size() != others.size()) fail("its branches differ in the number of their results");

  for (std::size_t i = 0; i < ones.size(); ++i) {
    if (ones[i].dtype() != others[i].dtype() || ones[i].rank() != others[i].rank())
      fail("one branch gives {}, and the other {}", ones[i].type(), others[i].type());
  }

  condition = ops::truth_of(condition);
  const Values operands = joined(first.captured(), second.captured());
  const auto run_branch = [&](const std::function<Values(Values)>& finish) {
    const auto body_of = [&](Builder& branch, std::size_t first_operand) {
      return body_over(builder, operands, [&](ir::Graph& body, const Values& in) {
        const Values captured = part_of(in, first_operand, branch.captured().size());
        return finish(ir::inline_body(branch.graph(), body, captured));
      });
    };
    return ops::cond(condition, body_of(first, 0), body_of(second, first.captured().size()),
                     operands);
  };
  const Shape sizes =
      sizes_after_branch(builder, condition, all_sizes_of(ones), all_sizes_of(others), [&] {
        return run_branch([](const Values& results) {
          Values found;
          for (const Sym& it : all_sizes_of(results))
            found.push_back(ops::size_value(results[0].graph(), it));
          return found;
        });
      });
  return run_branch([&](Values results) {
    for (auto size = sizes.begin(); Value& it : results) {
      for (std::int64_t axis = 0; axis < it.rank(); ++axis) it = ops::slice(it, axis, 0, *size++);
    }
    return results;
  });
}

Iteration repeat(Builder& builder, Value most, const Values& carried, const LoopBody& body) {
  Builder step(&builder);
  const Value number = step.argument({DType::i64});
  step.set_iteration(number);
  Values given;
  for (const Value& it : carried) given.push_back(step.argument(it.type()));
  auto [next, rows, continues] = body(step, number, given);
  close_cycle(step, given, next);
  for (const Value& row : rows) {
    if (!is_known_to(builder, element_count(row.shape())))
      fail("the size of a row that it stacks depends on data within its body");
  }
  const Value goes_on = continues ? step.folded(ops::truth_of(*continues))
                                  : ops::literal(step.graph(), 1.0, DType::boolean);
  step.graph().outputs = joined(joined({goes_on}, next), rows);

  const auto stacks_with = [&](const Sym& count) {
    Values stacks;
    for (const Value& row : rows) {
      stacks.push_back(ops::expand(ops::literal(builder.graph(), 0.0, row.dtype()),
                                   concatenated({count}, row.shape())));
    }
    return stacks;
  };
  if (rows.empty()) return run_loop(builder, step, most, carried, {}).last;
  if (!may_stop(step)) {
    const Value count = ops::clamp(most, ops::like(most, 0.0), std::nullopt);
    const Values stacks = stacks_with(builder.sizes(count, kTypicalCount).front());
    return run_loop(builder, step, most, carried, stacks).last;
  }

  // Only a run tells how many rows there are. It is repeated if they did not fit.
  const Sym room = room_for(rows);
  auto [count, last] = run_loop(builder, step, most, carried, stacks_with(room));
  const Value places = ops::iota(builder.graph(), {builder.measure(count, kTypicalCount)}, 0);
  for (Value& it : last.stacked) it = ops::index(it, {at_most_last(places, it)}, false);
  const Value overflowed = ops::less(ops::size_value(builder.graph(), room), count);
  const Value again = ops::where(overflowed, count, ops::like(count, 0.0));
  return {last.carried, run_loop(builder, step, again, carried, last.stacked).last.stacked};
}

}  // namespace tilestitch::onnx
