#include "tilestitch/jit.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ops/sources.h"
#include "driver/frozen_weights.h"
#include "frontends/cpp/partial_lowering.h"
#include "frontends/cpp/tracer/record_function.h"
#include "frontends/cpp/version_cache.h"
#include "runtime/strided.h"

namespace tilestitch::detail {
namespace {

/// One trace of a function, compiled.
class Version {
 public:
  Version(Recording recording, std::vector<Tensor> inputs, const Settings& settings,
          const Lowering& lowering, FrozenWeights& frozen)
      : recording_(std::move(recording)), threads_(settings.threads), profiler_(lowering.profiler) {
    for (const Capture& it : recording_.captures) inputs.push_back(it.tensor.value_or(Tensor()));
    device_ = device_of(inputs);
    ir::Graph graph =
        leave_to_interpreter(recording_.graph, lowering, settings.min_ops, recording_.externs);
    for (ir::Value& output : graph.outputs) {
      output = ops::copy(output, contiguous_strides(output.shape()));
    }
    compiled_ =
        std::make_unique<CompiledGraph>(graph, for_device(settings, device_), lowering.dumper);
    prepared_ = frozen.prepared_for(*compiled_, inputs, threads_);
  }

  const Recording& recording() const { return recording_; }
  Report report() const { return compiled_->report(); }

  Specializations::Answer run(std::vector<Tensor> inputs, Bindings symbols) const {
    std::ranges::move(tensors_of(recording_.captures), std::back_inserter(inputs));
    // The trace assumed that no two inputs share memory.
    const std::set<int>& updated = recording_.graph.updated_inputs();
    if (const auto shared = find_overlap(inputs, {updated.begin(), updated.end()})) {
      fail("input {}, {}, is updated in place, but overlaps itself or another", *shared,
           tilestitch::describe(inputs[*shared]));
    }
    ProfiledHost host(recording_.externs, profiler_);
    host.result_device = device_;
    auto outputs = compiled_->run(std::move(inputs), prepared_, symbols, host, threads_);
    return {{std::move(outputs), evaluate(recording_.integer_results, symbols), ""},
            recording_.skeleton};
  }

 private:
  using Profiler = decltype(Lowering::profiler);

  class ProfiledHost : public FunctionHost {
   public:
    ProfiledHost(const std::vector<Extern>& externs, const Profiler& profiler)
        : FunctionHost(externs), profiler_(profiler) {}

    void run_subgraph(const std::string& label, const std::function<void()>& launches) override {
      if (!profiler_) return launches();
      int runs = 0;
      profiler_(label, [&] { runs++ == 0 ? launches() : void(); });
      if (runs != 1) fail("the profiler must run {} once, but ran it {} times", label, runs);
    }

   private:
    const Profiler& profiler_;
  };

  Recording recording_;
  int threads_;
  Profiler profiler_;
  Device device_;
  std::unique_ptr<CompiledGraph> compiled_;
  std::vector<Tensor> prepared_;
};

}  // namespace

class Specializations::State {
 public:
  State(const Options& options, TraceOptions tracing, Lowering lowering)
      : settings_(resolve(options)),
        tracing_(std::move(tracing)),
        lowering_(std::move(lowering)),
        versions_(settings_.log) {
    tracing_.mode = tracing_.mode.value_or(Mode::fake);
    tracing_.allow_captures = tracing_.allow_captures.value_or(true);
    tracing_.keep_composites = true;  // So that an operator is refused whole.
  }

  using Key = std::tuple<Sizes, std::string, std::type_index>;

  VersionCache<Key, Version>::Found version_for(const Request& request) {
    const auto bind = [&](const Version& version) {
      return tracing_.mode == Mode::symbolic ? version.recording().bind(request.arguments)
                                             : std::optional(Bindings{});
    };
    return versions_.find_or_make(key_of(request), request.arguments, bind, [&] {
      return std::make_shared<const Version>(
          record_function(request.body, request.arguments, tracing_, false),
          request.arguments.tensors, settings_, lowering_, frozen_);
    });
  }

  void repack() {
    frozen_.forget();
    versions_.clear();
  }

 private:
  /// It is the same for arguments that differ at most in symbolic sizes.
  Key key_of(const Request& request) const {
    const bool is_symbolic = tracing_.mode == Mode::symbolic;
    Sizes numbers = is_symbolic ? Sizes{} : request.arguments.integers;
    numbers.reserve(numbers.size() + 12 * request.arguments.tensors.size());
    const auto add = [&](const Sizes& more) {
      numbers.insert(numbers.end(), more.begin(), more.end());
    };
    for (const Tensor& tensor : request.arguments.tensors) {
      numbers.push_back(static_cast<std::int64_t>(tensor.dtype()));
      numbers.push_back(tensor.device().index());
      numbers.push_back(std::ssize(tensor.shape()));
      add(is_symbolic ? memory_order(tensor) : tensor.shape());
      if (!is_symbolic) add(tensor.strides());
    }
    return {std::move(numbers), request.arguments.structure, request.type};
  }

  Settings settings_;
  TraceOptions tracing_;
  Lowering lowering_;
  FrozenWeights frozen_;
  VersionCache<Key, Version> versions_;
};

Specializations::Specializations(const Options& options, const TraceOptions& tracing,
                                 const Lowering& lowering)
    : state_(std::make_shared<State>(options, tracing, lowering)) {}

Specializations::Answer Specializations::call(Request request) const {
  auto [version, symbols] = state_->version_for(request);
  return version->run(std::move(request.arguments.tensors), std::move(symbols));
}

void Specializations::repack() const { state_->repack(); }

std::string Specializations::explain(const Request& request) const {
  return to_string(state_->version_for(request).version->report());
}

std::vector<Break> Specializations::breaks(const Request& request) const {
  std::vector<Break> all;
  for (const auto& [op, reason, origin] : state_->version_for(request).version->report().breaks) {
    all.push_back({op, reason, origin});
  }
  return all;
}

}  // namespace tilestitch::detail
