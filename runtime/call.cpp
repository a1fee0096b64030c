// One run of a plan.
#include <algorithm>

#include "base/check.h"
#include "base/interruption.h"
#include "runtime/call_buffers.h"
#include "runtime/comm/communicator.h"
#include "runtime/cuda/sequence.h"
#include "runtime/executable.h"
#include "runtime/launch_log.h"
#include "runtime/strided.h"

namespace tilestitch {

class Executable::Call {
 public:
  Call(const Executable& owner, Bindings& symbols, Host& host, int threads)
      : owner_(owner),
        plan_(owner.plan_),
        symbols_(symbols),
        host_(host),
        device_(owner.device()),
        team_(threads),
        buffers_(plan_, owner.schedule_, host, device_) {}

  std::vector<Tensor> run(std::vector<Tensor> inputs, const std::vector<Tensor>& homes) {
    if (inputs.size() != plan_.inputs.size()) {
      fail("the program takes {} inputs, but got {}", plan_.inputs.size(), inputs.size());
    }
    buffers_.start_phase(symbols_);
    std::vector<Tensor> targets;
    targets.reserve(plan_.updates.size());
    for (const Plan::Update& update : plan_.updates) targets.push_back(inputs[update.input]);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      buffers_.adopt(plan_.inputs[i], std::move(inputs[i]), "input", i);
    }
    buffers_.separate_inputs();
    for (std::size_t i = 0; i < homes.size(); ++i)
      buffers_.offer_home(plan_.outputs.at(i), homes[i]);
    for (step_ = 0; step_ < plan_.steps.size(); ++step_) {
      std::visit([&](const auto& step) { perform(step); }, plan_.steps[step_]);
    }
    settle();
    finish_updates(targets);
    return buffers_.for_host(plan_.outputs);
  }

 private:
  using Kind = Plan::Action::Kind;
  using Layout = Schedule::Layout;

  /// Copies the new values that kernels have not written in place.
  void finish_updates(const std::vector<Tensor>& targets) {
    std::vector<Tensor> values;
    std::vector<Tensor> stale;
    for (std::size_t i = 0; i < targets.size(); ++i) {
      Tensor value = buffers_.view_of(plan_.updates[i].source);
      if (value.raw_data() == targets[i].raw_data()) continue;
      values.push_back(std::move(value));
      stale.push_back(targets[i]);
    }
    if (!stale.empty()) buffers_.separate_outputs(stale);
    for (std::size_t i = 0; i < stale.size(); ++i) copy_elements(values[i], stale[i]);
  }

  void perform(const Plan::Subgraph& subgraph) {
    Layout& layout = buffers_.layout();
    Layout::Subgraph& sized = layout.subgraphs[step_ - layout.first_step];
    if (!sized.is_ready) owner_.make_ready(subgraph, sized, symbols_);
    const auto launches = [&] {
      if (device_.is_cuda()) return queue_on_gpu(subgraph, sized);
      const Arena scratch(team_.size() * sized.scratch_bytes);
      for (std::size_t i = 0; i < subgraph.launches.size(); ++i) {
        const Layout::Launch& launch = sized.launches[i];
        const Arena guarded(buffers_.are_guarded() ? team_.size() * launch.division.scratch_bytes
                                                   : 0);
        perform(subgraph.launches[i], launch, (buffers_.are_guarded() ? guarded : scratch).data());
      }
    };
    host_.run_subgraph(subgraph.label, std::cref(launches));
    team_.dismiss();  // What comes next has threads of its own.
  }

  void queue_on_gpu(const Plan::Subgraph& subgraph, const Layout::Subgraph& sized) {
    const Workspace scratch(sized.scratch_bytes, device_, host_);
    cuda::Sequence sequence{subgraph, sized, owner_.kernels_, {}, scratch.data()};
    for (const Plan::Launch& step : subgraph.launches) {
      for (const int buffer : step.buffers)
        sequence.addresses.push_back(buffers_.address_of(buffer));
    }
    cuda::run(device_, std::move(sequence), [&] { settle(); });
    for (const Plan::Launch& step : subgraph.launches) {
      buffers_.release(step.buffers, time_);
      ++time_;
    }
  }

  void perform(const Plan::Launch& step, const Layout::Launch& sized, char* scratch) {
    poll_interruption();
    addresses_.clear();
    addresses_.reserve(step.buffers.size());
    for (const int buffer : step.buffers) addresses_.push_back(buffers_.address_of(buffer));
    const ReadyKernel& kernel = owner_.kernels_[step.kernel];
    const bool is_logged = LaunchLog::is_any_open();
    const auto start = is_logged ? LaunchLog::Clock::now() : LaunchLog::Clock::time_point();
    // As in eager PyTorch, a tensor that is updated in place gets all of its new value or none.
    const auto interruptible = sized.touches_update ? Interruptible::no : Interruptible::yes;
    raise_if_set(launch(team_, kernel.code.entry, sized.division, addresses_.data(),
                        sized.sizes.data(), scratch, interruptible),
                 step.suspects);
    if (is_logged) LaunchLog::add(kernel, sized.sizes, LaunchLog::Clock::now() - start);
    buffers_.release(step.buffers, time_);
    for (const auto& [buffer, pending] : pending_) pending.make_progress();
    ++time_;
  }

  void perform(const Plan::Action& action) {
    if (action.kind != Kind::start && action.kind != Kind::await) settle();
    std::vector<Tensor> results =
        results_of(action, action.kind == Kind::external ? buffers_.for_host(action.operands)
                                                         : buffers_.tensors_of(action.operands));
    if (results.size() != action.results.size()) {
      fail("{} returned {} results instead of {}", action.text, results.size(),
           action.results.size());
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      measure_sizes(action.binds, plan_.buffers[action.results[i]].shape, results[i], symbols_);
    }
    if (!action.binds.empty()) buffers_.start_phase(symbols_);
    for (std::size_t i = 0; i < results.size(); ++i) {
      buffers_.adopt(action.results[i], std::move(results[i]), action.text + ": result", i);
    }
    buffers_.release(action.operands, time_);
    buffers_.release(action.results, time_);
    ++time_;
  }

  std::vector<Tensor> results_of(const Plan::Action& action, std::vector<Tensor> operands) {
    const auto is_true = [](const Tensor& scalar) { return *scalar.to({}).data<bool>(); };
    const auto run_body = [&](int which) {
      Bindings symbols = symbols_;
      return owner_.bodies_[action.bodies[which]]->run(operands, symbols, host_, team_.size());
    };
    switch (action.kind) {
      case Kind::external: return host_.call(action.callee, operands, symbols_);
      case Kind::measure:
        symbols_[action.binds.front().name()] = *operands[0].to({}).data<std::int64_t>();
        return {};
      case Kind::check:
        if (!is_true(operands[0])) fail("{}{}", action.text, blaming(action.suspects));
        return {};
      case Kind::cond: {
        const bool holds = is_true(operands.front());
        operands.erase(operands.begin());
        return run_body(holds ? 0 : 1);
      }
      case Kind::start: return {start(action, operands[0])};
      case Kind::await: join(action.operands[0]); return operands;
      case Kind::loop: break;
    }
    while (is_true(run_body(0).front())) {
      poll_interruption();
      std::ranges::move(run_body(1), operands.begin());
    }
    operands.resize(action.results.size());
    return operands;
  }

  Tensor start(const Plan::Action& action, const Tensor& operand) {
    if (host_.communicator == nullptr) fail("{} needs a mesh to run on", action.text);
    Communicator::Pending& pending = pending_[action.results[0]];
    pending = host_.communicator->start(action.exchange, operand.to(device_),
                                        action.text + blaming(action.suspects));
    return pending.result();
  }

  /// A GPU waits for a collective by itself, and the host runs a few of them ahead.
  void join(int result) {
    constexpr std::size_t kMostAhead = 4;
    joined_.push_back(std::move(pending_.extract(result).mapped()));
    joined_.back().join();
    settle(device_.is_cuda() ? kMostAhead : 0);
  }

  /// The host may wait for the GPU only after this, as that wait would have no deadline.
  void settle(std::size_t but = 0) {
    while (joined_.size() > but) {
      joined_.front().wait();
      joined_.erase(joined_.begin());
    }
  }

  const Executable& owner_;
  const Plan& plan_;
  Bindings& symbols_;
  Host& host_;
  Device device_;
  Team team_;
  CallBuffers buffers_;
  std::vector<void*> addresses_;
  std::map<int, Communicator::Pending> pending_;  ///< By the buffer of the result.
  std::vector<Communicator::Pending> joined_;
  std::size_t step_ = 0;
  int time_ = 0;
};

std::vector<Tensor> Executable::run(std::vector<Tensor> inputs, Bindings& symbols, Host& host,
                                    int threads, const std::vector<Tensor>& homes) const {
  return Call(*this, symbols, host, threads).run(std::move(inputs), homes);
}

}  // namespace tilestitch
