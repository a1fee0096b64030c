// One run of a plan.
#include <algorithm>

#include "base/check.h"
#include "runtime/comm/communicator.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/sequence.h"
#include "runtime/executable.h"
#include "runtime/launch_log.h"
#include "runtime/memory.h"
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
        tensors_(plan_.buffers.size()) {}

  std::vector<Tensor> run(std::vector<Tensor> inputs, const std::vector<Tensor>& homes) {
    if (inputs.size() != plan_.inputs.size()) {
      fail("the program takes {} inputs, but got {}", plan_.inputs.size(), inputs.size());
    }
    start_phase();
    std::vector<Tensor> targets;
    targets.reserve(plan_.updates.size());
    for (const Plan::Update& update : plan_.updates) targets.push_back(inputs[update.input]);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      adopt(plan_.inputs[i], std::move(inputs[i]), "input", i);
    }
    separate_inputs();
    for (std::size_t i = 0; i < homes.size(); ++i) offer_home(plan_.outputs.at(i), homes[i]);
    for (step_ = 0; step_ < plan_.steps.size(); ++step_) {
      std::visit([&](const auto& step) { perform(step); }, plan_.steps[step_]);
    }
    settle();
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Tensor value = view_of(plan_.updates[i].source);
      if (value.raw_data() != targets[i].raw_data()) copy_elements(value, targets[i]);
    }
    return for_host(plan_.outputs);
  }

 private:
  using Home = Plan::Buffer::Home;
  using Kind = Plan::Action::Kind;
  using Layout = Schedule::Layout;

  /// A GPU's comes from the host, whose allocator knows the streams.
  struct Workspace {
    Arena on_cpu;
    Tensor on_gpu;

    char* data() const {
      return on_cpu.data() != nullptr ? on_cpu.data() : static_cast<char*>(on_gpu.raw_data());
    }
  };

  struct Phase {
    std::shared_ptr<Layout> layout;
    Workspace arena;
  };

  void start_phase() {
    auto layout = owner_.schedule_.layout_for(phases_.size(), symbols_);
    const std::int64_t bytes = layout->arena.bytes;
    phases_.push_back({std::move(layout), workspace_of(bytes)});
  }

  Workspace workspace_of(std::int64_t bytes) {
    if (!device_.is_cuda() || bytes == 0) return {Arena(bytes), {}};
    return {Arena(0), host_.allocate(DType::u8, {bytes}, {1}, device_)};
  }

  void offer_home(int buffer, const Tensor& home) {
    const Plan::Buffer& planned = plan_.buffers[buffer];
    if (planned.home != Home::host || owner_.schedule_.use_of(buffer).phase != 0) return;
    const auto& [shape, strides] = sizes_of(buffer);
    if (is_within_reach(home) && home.dtype() == planned.dtype && home.shape() == shape &&
        has_strides(home, strides)) {
      tensors_[buffer] = home;
    }
  }

  /// A write in place must not show through another input, so such an input is copied first.
  void separate_inputs() {
    if (plan_.updates.empty()) return;
    std::vector<Reach> reaches;
    reaches.reserve(plan_.inputs.size());
    for (const int input : plan_.inputs) reaches.emplace_back(tensors_[input]);
    for (const auto& [position, source] : plan_.updates) {
      if (source != plan_.inputs[position]) continue;
      for (int i = 0; i < std::ssize(reaches); ++i) {
        if (i == position || !reaches[position].meets(reaches[i])) continue;
        Tensor& other = tensors_[plan_.inputs[i]];
        other = relaid(plan_.inputs[i], other);
        reaches[i] = Reach(other);
      }
    }
  }

  void perform(const Plan::Subgraph& subgraph) {
    Layout& layout = *phases_.back().layout;
    Layout::Subgraph& sized = layout.subgraphs[step_ - layout.first_step];
    if (!sized.is_ready) owner_.make_ready(subgraph, sized, symbols_);
    const auto launches = [&] {
      if (device_.is_cuda()) return queue_on_gpu(subgraph, sized);
      const Arena scratch(team_.size() * sized.scratch_bytes);
      for (std::size_t i = 0; i < subgraph.launches.size(); ++i) {
        perform(subgraph.launches[i], sized.launches[i], scratch.data());
      }
    };
    host_.run_subgraph(subgraph.label, std::cref(launches));
    team_.dismiss();  // What comes next has threads of its own.
  }

  void queue_on_gpu(const Plan::Subgraph& subgraph, const Layout::Subgraph& sized) {
    const Workspace scratch = workspace_of(sized.scratch_bytes);
    cuda::Sequence sequence{subgraph, sized, owner_.kernels_, {}, scratch.data()};
    for (const Plan::Launch& step : subgraph.launches) {
      for (const int buffer : step.buffers) sequence.addresses.push_back(address_of(buffer));
    }
    cuda::run(device_, std::move(sequence), [&] { settle(); });
    for (const Plan::Launch& step : subgraph.launches) {
      release(step.buffers);
      ++time_;
    }
  }

  void perform(const Plan::Launch& step, const Layout::Launch& sized, char* scratch) {
    addresses_.clear();
    addresses_.reserve(step.buffers.size());
    for (const int buffer : step.buffers) addresses_.push_back(address_of(buffer));
    const ReadyKernel& kernel = owner_.kernels_[step.kernel];
    const bool is_logged = LaunchLog::is_any_open();
    const auto start = is_logged ? LaunchLog::Clock::now() : LaunchLog::Clock::time_point();
    raise_if_set(launch(team_, kernel.code.entry, sized.division, addresses_.data(),
                        sized.sizes.data(), scratch),
                 step.suspects);
    if (is_logged) LaunchLog::add(kernel, sized.sizes, LaunchLog::Clock::now() - start);
    release(step.buffers);
    for (const auto& [buffer, pending] : pending_) pending.make_progress();
    ++time_;
  }

  void perform(const Plan::Action& action) {
    if (action.kind != Kind::start && action.kind != Kind::await) settle();
    std::vector<Tensor> results =
        results_of(action, action.kind == Kind::external ? for_host(action.operands)
                                                         : tensors_of(action.operands));
    if (results.size() != action.results.size()) {
      fail("{} returned {} results instead of {}", action.text, results.size(),
           action.results.size());
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      measure_sizes(action.binds, plan_.buffers[action.results[i]].shape, results[i], symbols_);
    }
    if (!action.binds.empty()) start_phase();
    for (std::size_t i = 0; i < results.size(); ++i) {
      adopt(action.results[i], std::move(results[i]), action.text + ": result", i);
    }
    release(action.operands);
    release(action.results);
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
    while (is_true(run_body(0).front())) std::ranges::move(run_body(1), operands.begin());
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

  /// Takes a tensor from outside, which kernels must be able to trust.
  void adopt(int buffer, Tensor tensor, std::string_view role, std::size_t position) {
    const Plan::Buffer& planned = plan_.buffers[buffer];
    const auto& [shape, strides] = sizes_of(buffer);
    if (!planned.opaque) {
      if (tensor.dtype() != planned.dtype || tensor.shape() != shape) {
        fail("{} {} is {}, but must be {}{}", role, position, describe(tensor), planned.dtype,
             bracketed(shape));
      }
      if (tensor.raw_data() == nullptr && std::ranges::count(shape, 0) == 0) {
        fail("{} {} has no memory", role, position);
      }
      if (!is_within_reach(tensor) && owner_.is_written_in_place(buffer))
        tensor = relaid(buffer, tensor);
      if (!has_strides(tensor, strides)) tensor = relaid(buffer, tensor, tensor.device());
    }
    tensors_[buffer] = std::move(tensor);
  }

  bool is_within_reach(const Tensor& tensor) const {
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.raw_data());
    return tensor.device() == device_ && (!device_.is_cuda() || address % cuda::kAlignment == 0);
  }

  Tensor relaid(int buffer, const Tensor& tensor) { return relaid(buffer, tensor, device_); }
  Tensor relaid(int buffer, const Tensor& tensor, Device device) {
    const Tensor copy =
        host_.allocate(tensor.dtype(), tensor.shape(), sizes_of(buffer).strides, device);
    copy_elements(tensor, copy);
    return copy;
  }

  const Layout::Buffer& sizes_of(int buffer) const {
    const Schedule::Use& use = owner_.schedule_.use_of(buffer);
    return phases_[use.phase].layout->buffers[use.slot];
  }

  void* address_of(int buffer) {
    const Plan::Buffer& planned = plan_.buffers[buffer];
    if (planned.home == Home::constant) return planned.data.raw_data();
    if (planned.home != Home::arena) {
      const Tensor& tensor = tensor_of(buffer);
      if (is_within_reach(tensor)) return tensor.raw_data();
      if (!moved_.contains(buffer)) moved_[buffer] = relaid(buffer, tensor);
      return moved_[buffer].raw_data();
    }
    const Schedule::Use& use = owner_.schedule_.use_of(buffer);
    const auto& [layout, arena] = phases_[use.phase];
    return arena.data() + layout->arena.offsets[use.slot];
  }

  Tensor view_of(int buffer) {
    const auto& [shape, strides] = sizes_of(buffer);
    return Tensor::borrow(address_of(buffer), plan_.buffers[buffer].dtype, shape, strides, nullptr,
                          device_);
  }

  const Tensor& tensor_of(int buffer) {
    const Plan::Buffer& planned = plan_.buffers[buffer];
    const bool is_there = tensors_[buffer].owner() || tensors_[buffer].raw_data() != nullptr;
    if (planned.home == Home::host && !is_there) {
      const auto& [shape, strides] = sizes_of(buffer);
      tensors_[buffer] = host_.allocate(planned.dtype, shape, strides, device_);
    }
    return tensors_[buffer];
  }

  std::vector<Tensor> tensors_of(const std::vector<int>& buffers) {
    std::vector<Tensor> tensors;
    tensors.reserve(buffers.size());
    for (const int buffer : buffers) tensors.push_back(tensor_of(buffer));
    return tensors;
  }

  std::vector<Tensor> for_host(const std::vector<int>& buffers) {
    std::vector<Tensor> tensors = tensors_of(buffers);
    if (host_.home == device_) return tensors;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (tensors[i].device() != device_ || plan_.buffers[buffers[i]].opaque) continue;
      // What was one tensor stays one.
      const std::size_t first = std::ranges::find(buffers, buffers[i]) - buffers.begin();
      tensors[i] = first < i ? tensors[first] : relaid(buffers[i], tensors[i], host_.home);
    }
    return tensors;
  }

  void release(const std::vector<int>& buffers) {
    for (const int buffer : buffers) {
      if (owner_.schedule_.use_of(buffer).last_time != time_) continue;
      tensors_[buffer] = {};
      moved_.erase(buffer);
    }
  }

  const Executable& owner_;
  const Plan& plan_;
  Bindings& symbols_;
  Host& host_;
  Device device_;
  Team team_;
  std::vector<Phase> phases_;
  std::vector<Tensor> tensors_;
  /// Copies for kernels, of the tensors that are out of their reach.
  std::map<int, Tensor> moved_;
  std::vector<void*> addresses_;
  std::map<int, Communicator::Pending> pending_;  ///< By the buffer of the result.
  std::vector<Communicator::Pending> joined_;
  std::size_t step_ = 0;
  int time_ = 0;
};

std::vector<Tensor> Executable::run(std::vector<Tensor> inputs, Bindings& symbols, Host& host,
                                    int threads, const std::vector<Tensor>& homes) const {
  return Call(*this, symbols, host, usable_threads(threads)).run(std::move(inputs), homes);
}

}  // namespace tilestitch
