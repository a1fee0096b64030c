// One run of a plan.
#include <algorithm>

#include "base/check.h"
#include "base/interruption.h"
#include "runtime/backend.h"
#include "runtime/call_buffers.h"
#include "runtime/comm/communicator.h"
#include "runtime/executable.h"
#include "runtime/sequence.h"
#include "runtime/strided.h"

namespace tilestitch {

class Executable::Call {
 public:
  Call(const Executable& owner, Bindings& symbols, Host& host, Team& team)
      : owner_(owner),
        plan_(owner.plan_),
        symbols_(symbols),
        host_(host),
        device_(owner.device()),
        backend_(backend_of(device_)),
        team_(team),
        buffers_(plan_, owner.schedule_, host, device_) {}

  std::vector<Tensor> run(std::vector<Tensor> inputs, const std::vector<Tensor>& homes,
                          const BoundInputs* bound) {
    if (bound != nullptr && inputs.size() < plan_.inputs.size()) inputs.resize(plan_.inputs.size());
    if (inputs.size() != plan_.inputs.size()) {
      fail("the program takes {} inputs, but got {}", plan_.inputs.size(), inputs.size());
    }
    buffers_.start_phase(symbols_);
    std::vector<Tensor> targets;
    targets.reserve(plan_.updates.size());
    for (const Plan::Update& update : plan_.updates) targets.push_back(inputs[update.input]);
    // An update must not show through a bound input, so that one is then checked like any other.
    const auto is_in_way = [&](const Tensor& it) { return bound->overlaps(it); };
    const bool trusts_bound = bound != nullptr && std::ranges::none_of(targets, is_in_way);
    if (trusts_bound) buffers_.rely_on(*bound);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (trusts_bound && bound->address_at(i) != nullptr) continue;
      if (bound != nullptr && !is_placeholder(bound->tensor_at(i))) inputs[i] = bound->tensor_at(i);
      buffers_.adopt(plan_.inputs[i], std::move(inputs[i]), "input", i);
    }
    buffers_.separate_inputs();
    for (std::size_t i = 0; i < homes.size(); ++i)
      buffers_.offer_destination(plan_.outputs.at(i), homes[i]);
    perform_steps();
    team_.dismiss();
    settle();
    finish_updates(targets);
    return buffers_.for_host(plan_.outputs);
  }

 private:
  using Kind = Plan::Action::Kind;
  using Layout = Schedule::Layout;

  static bool is_true(const Tensor& scalar) { return *scalar.to({}).data<bool>(); }

  void perform_steps() {
    time_ = 0;
    for (step_ = 0; step_ < plan_.steps.size(); ++step_) {
      std::visit([&](const auto& step) { perform(step); }, plan_.steps[step_]);
    }
  }

  void enter(const std::vector<Tensor>& operands) {
    buffers_.start_phase(symbols_);
    for (std::size_t i = 0; i < operands.size(); ++i)
      buffers_.adopt(plan_.inputs[i], operands[i], "operand", i);
  }

  /// A body shares this call's team, but the sizes that it measures are its own.
  std::vector<Tensor> run_body(int position, const std::vector<Tensor>& operands) {
    Bindings symbols = symbols_;
    Call body(*owner_.bodies_[position], symbols, host_, team_);
    body.enter(operands);
    body.perform_steps();
    body.settle();
    return body.buffers_.tensors_of(body.plan_.outputs);
  }

  /// All iterations are one call of the body, and so reuse its memory. If it has an output, that
  /// is the next test.
  std::vector<Tensor> run_loop(const Plan::Action& loop, std::vector<Tensor> operands) {
    const auto passes = [&] { return is_true(run_body(loop.bodies[0], operands).front()); };
    if (passes()) {
      Bindings symbols = symbols_;
      Call body(*owner_.bodies_[loop.bodies[1]], symbols, host_, team_);
      const Plan& plan = body.plan_;
      body.enter(operands);
      for (bool goes_on = true; goes_on;) {
        poll_interruption();
        body.perform_steps();
        body.settle();
        if (!plan.outputs.empty()) goes_on = is_true(body.buffers_.tensor_of(plan.outputs[0]));
        body.buffers_.rewind();
        if (symbols.size() != symbols_.size()) symbols = symbols_;
        if (goes_on && !plan.outputs.empty()) continue;
        operands = body.buffers_.tensors_of(plan.inputs);
        goes_on = goes_on && passes();
      }
    }
    operands.resize(loop.results.size());
    return operands;
  }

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
    if (!sized.is_ready) owner_.make_ready(step_, sized, symbols_);
    const Sequence sequence{
        subgraph,
        sized,
        owner_.kernels_,
        device_,
        buffers_,
        host_,
        team_,
        [this](const Plan::Launch& step) { buffers_.release(step.buffers, time_++); },
        [this] {
          for (const auto& [buffer, pending] : pending_) pending.make_progress();
        },
        [this] { settle(); }};
    const auto launches = [&] { backend_.run(sequence); };
    host_.run_subgraph(subgraph.label, std::cref(launches));
  }

  void perform(const Plan::Action& action) {
    const bool communicates = action.kind == Kind::start || action.kind == Kind::await;
    if (communicates || action.kind == Kind::external) team_.dismiss();  // They may have threads.
    if (!communicates) settle();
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
        return run_body(action.bodies[holds ? 0 : 1], operands);
      }
      case Kind::start: return {start(action, operands[0])};
      case Kind::await: join(action.operands[0]); return operands;
      case Kind::loop: break;
    }
    return run_loop(action, std::move(operands));
  }

  Tensor start(const Plan::Action& action, const Tensor& operand) {
    if (host_.communicator == nullptr) fail("{} needs a mesh to run on", action.text);
    Communicator::Pending& pending = pending_[action.results[0]];
    pending = host_.communicator->start(action.exchange, operand.to(device_),
                                        action.text + blaming(action.suspects));
    return pending.result();
  }

  void join(int result) {
    joined_.push_back(std::move(pending_.extract(result).mapped()));
    joined_.back().join();
    settle(backend_.collectives_ahead);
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
  const Backend& backend_;
  Team& team_;
  CallBuffers buffers_;
  std::map<int, Communicator::Pending> pending_;  ///< By the buffer of the result.
  std::vector<Communicator::Pending> joined_;
  std::size_t step_ = 0;
  int time_ = 0;
};

std::vector<Tensor> Executable::run(std::vector<Tensor> inputs, Bindings& symbols, Host& host,
                                    int threads, const std::vector<Tensor>& homes,
                                    const BoundInputs* bound) const {
  Team team(threads);
  return Call(*this, symbols, host, team).run(std::move(inputs), homes, bound);
}

}  // namespace tilestitch
