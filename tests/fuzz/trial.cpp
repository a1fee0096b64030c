#include "tests/fuzz/trial.h"

#include <array>
#include <cmath>
#include <random>

#include "base/text.h"
#include "codegen/generator.h"
#include "codegen/kernel_store.h"
#include "compiler/interpreter/interpreter.h"
#include "driver/pipeline.h"
#include "runtime/executable.h"
#include "runtime/guard_pages.h"
#include "runtime/strided.h"
#include "tests/support/loader.h"
#include "tests/support/random_graph.h"
#include "tilestitch/error.h"

namespace tilestitch::test {
namespace {

/// A graph after every pass, in which each kernel has any config of its space.
class RandomlyTuned {
 public:
  RandomlyTuned(Planned planned, const codegen::KernelStore& store, int threads, unsigned seed)
      : planned_(std::move(planned)), threads_(threads) {
    std::mt19937 random(seed);
    for (std::size_t part = 0; part < planned_.kernels.size(); ++part) {
      std::vector<codegen::Source> sources;
      for (const fusion::PlannedKernel& it : planned_.kernels[part].all) {
        const auto space = codegen::config_space({it, store.target(), threads});
        const codegen::Config& config = space[random() % space.size()];
        sources.push_back(config.emit(it.kernel, store.target()));
        // Small kernels would otherwise never be divided.
        sources.back().division.grain = static_cast<std::int64_t>(1 + random() % 3);
        configs += fmt::format("\n{}: {}", summary_of(it.kernel), to_string(config));
      }
      parts_.push_back(std::make_unique<Executable>(planned_.module.parts[part].plan,
                                                    loader_of(store.load(sources)),
                                                    Executable::LaunchOptions{}));
    }
  }

  std::vector<Tensor> run(std::vector<Tensor> inputs, Bindings sizes) const {
    Host host;
    for (const auto& [positions, recipe, part] : planned_.module.preparations) {
      std::vector<Tensor> weights;
      weights.reserve(positions.size());
      for (const int position : positions) weights.push_back(inputs[position]);
      std::ranges::move(parts_[part]->run(weights, sizes, host, threads_),
                        std::back_inserter(inputs));
    }
    return parts_[0]->run(inputs, sizes, host, threads_);
  }

  std::string configs;

 private:
  Planned planned_;
  int threads_;
  std::vector<std::unique_ptr<Executable>> parts_;
};

std::vector<Tensor> joined(std::vector<Tensor> outputs, const std::vector<Tensor>& inputs) {
  outputs.insert(outputs.end(), inputs.begin(), inputs.end());
  return outputs;
}

}  // namespace

Trial::Trial(unsigned seed) : seed_(seed) {
  std::mt19937 random(~seed);
  const std::vector<Target> targets = runnable_targets();
  target_ = targets[random() % targets.size()];
  threads_ = std::array{1, 2, 3, 7}.at(random() % 4);
  is_symbolic_ = random() % 3 == 0;
  freezes_ = random() % 3 == 0;
  guards_ends_ = random() % 4 != 0;
  special_in_thousand_ = std::array{0, 0, 3, 60}.at(random() % 4);
}

Graph Trial::graph() const { return random_graph(seed_, is_symbolic_, true); }

std::string Trial::describe() const {
  return fmt::format(
      "seed {}: {} with {}-byte vectors, {} thread(s), freeze={}, {} in 1000 floats special", seed_,
      target_.cpu, target_.vector_bytes, threads_, freezes_, special_in_thousand_);
}

std::vector<Tensor> Trial::inputs_for(const Graph& graph, const Bindings& sizes) const {
  const std::array specials{std::nan(""), HUGE_VAL, -HUGE_VAL, -0.0};
  std::mt19937 random(seed_);
  std::vector<Tensor> inputs = random_inputs(graph, sizes, seed_);
  for (const Tensor& it : inputs) {
    if (!is_float(it.dtype()) || special_in_thousand_ == 0) continue;
    for_each_index(it.shape(), [&](const Sizes& index) {
      if (random() % 1000 >= special_in_thousand_) return;
      write_element(it.raw_data(), it.dtype(), offset_of(index, it.strides()),
                    specials.at(random() % specials.size()));
    });
  }
  return inputs;
}

std::optional<std::string> Trial::run(const Graph& graph, const Settings& settings) const {
  set_guard_pages(guards_ends_ ? GuardPages::after : GuardPages::before);
  const auto all_sizes = is_symbolic_ ? std::vector<Bindings>{{{"n", 19}}, {{"n", 3}}, {{"n", 16}}}
                                      : std::vector<Bindings>(1);
  std::vector<std::vector<Tensor>> expected;
  for (const Bindings& sizes : all_sizes) {
    Host host;
    const std::vector<Tensor> inputs = inputs_for(graph, sizes);
    expected.push_back(joined(ir::interpret(graph, inputs, sizes, host), inputs));
  }
  try {
    Dump none("");
    const RandomlyTuned program(run_pipeline(graph, {.freezes = freezes_}, target_, none, nullptr),
                                {settings, target_}, threads_, seed_);
    for (std::size_t i = 0; i < all_sizes.size(); ++i) {
      const std::vector<Tensor> inputs = inputs_for(graph, all_sizes[i]);
      const auto found = find_difference(joined(program.run(inputs, all_sizes[i]), inputs),
                                         expected[i], kTolerance);
      if (found)
        return fmt::format("{} {}{}", *found,
                           is_symbolic_ ? fmt::format("at n={}", all_sizes[i].at("n")) : "",
                           program.configs);
    }
  } catch (const std::exception& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace tilestitch::test
