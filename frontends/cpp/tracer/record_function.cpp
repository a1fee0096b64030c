#include "frontends/cpp/tracer/record_function.h"

#include <algorithm>

#include "base/check.h"
#include "base/logging.h"
#include "compiler/ir/text.h"
#include "compiler/ops/steps.h"
#include "compiler/passes/passes.h"
#include "frontends/cpp/tracer/trace.h"
#include "runtime/strided.h"

namespace tilestitch::detail {
namespace {

Value add_argument(Trace& trace, const Tensor& example) {
  const bool is_symbolic = trace.context().options.mode == Mode::symbolic;
  Shape shape = to_shape(example.shape());
  Shape strides = to_shape(example.strides());
  if (is_symbolic) {
    for (Sym& size : shape)
      size = size.constant() > 1 ? trace.symbols().fresh(size.constant()) : size;
    strides = dense_strides(shape, memory_order(example));
  }
  const std::string name = fmt::format("argument_{}", trace.graph().inputs().size());
  return trace.add_input({example.dtype(), shape}, {{"strides", strides}, {"name", name}}, example);
}

/// Symbols are never negative, so an integer's sign is part of what a trace holds for.
Sym integer_argument(Trace& trace, std::int64_t example) {
  if (trace.context().options.mode != Mode::symbolic) return example;
  return example < 0 ? -trace.symbols().fresh((-Sym(example)).constant())
                     : trace.symbols().fresh(example);
}

void update_examples(Trace& trace, const std::vector<Tensor>& arguments) {
  for (const auto& [input, value] : trace.updates()) {
    const int position = trace.graph().position_of(input);
    const auto captured = position - std::ssize(arguments);
    copy_elements(trace.example_of(value),
                  captured < 0 ? arguments[position] : tensors_of({trace.captures()[captured]})[0]);
  }
}

Recording run(Trace& trace, const Body& body, const Traceable& arguments,
              const std::vector<Tensor>* examples_to_update) {
  ir::Graph& graph = trace.graph();
  Returned returned;
  try {
    returned = body(arguments);
    graph.outputs = trace.read(returned.leaves.tensors);
  } catch (...) {
    write_log(LogLevel::debug, "tracing failed after:\n" + to_string(graph));
    throw;
  }
  if (examples_to_update != nullptr) update_examples(trace, *examples_to_update);
  for (const auto& [input, value] : trace.updates()) ops::update(input, value);

  const Symbols& symbols = trace.symbols();
  const auto syms = [&](const std::vector<Dim>& dims) {
    return symbols.to_syms({dims.begin(), dims.end()});
  };
  ir::Graph finished =
      trace.context().options.keep_composites ? std::move(graph) : inline_calls(graph);
  for (const auto& [name, size] : symbols.ties()) finished.symbols.erase(name);
  return {.graph = std::move(finished),
          .captures = trace.captures(),
          .externs = trace.context().externs,
          .structure = arguments.structure,
          .integer_arguments = syms(arguments.integers),
          .integer_results = syms(returned.leaves.integers),
          .skeleton = returned.skeleton,
          .ties = symbols.ties()};
}

}  // namespace

Recording record_function(const Body& body, const Data& examples, const TraceOptions& options,
                          bool updates_examples) {
  const bool is_real = options.mode == Mode::real;
  TraceContext context(options);
  Trace trace(context);
  Traceable arguments{.tensors = {}, .integers = {}, .structure = examples.structure};
  for (const Tensor& example : examples.tensors) {
    if (is_real && example.raw_data() == nullptr && example.numel() != 0) {
      fail("Mode::real needs data, but the example {} has none", describe(example));
    }
    arguments.tensors.push_back(add_argument(trace, example));
  }
  for (const std::int64_t example : examples.integers) {
    arguments.integers.push_back(trace.symbols().to_dim(integer_argument(trace, example)));
  }
  return run(trace, body, arguments, is_real && updates_examples ? &examples.tensors : nullptr);
}

Recording record_function(const Body& body, const Recording& model, const TraceOptions& options) {
  TraceContext context(options);
  Trace trace(context);
  for (const auto& [name, example] : model.graph.symbols) {
    if (!model.graph.measured.contains(name)) trace.graph().symbols[name] = example;
  }
  Traceable arguments{{}, trace.symbols().to_dims(model.integer_arguments), model.structure};
  for (std::size_t i = 0; i < model.tensor_arguments(); ++i) {
    const ir::Value input = model.graph.inputs()[i];
    arguments.tensors.push_back(trace.add_input(input.type(), input.node->attributes));
  }
  Recording recording = run(trace, body, arguments, nullptr);
  recording.ties.insert(model.ties.begin(), model.ties.end());
  return recording;
}

Axes memory_order(const Tensor& tensor) {
  Axes axes = all_axes(std::ssize(tensor.shape()));
  // The stride of an axis of size 1 means nothing, so such a tensor may still be row-major.
  if (is_row_major(tensor)) return axes;
  std::ranges::stable_sort(axes, std::greater{},
                           [&](std::int64_t axis) { return std::abs(tensor.strides()[axis]); });
  return axes;
}

}  // namespace tilestitch::detail
