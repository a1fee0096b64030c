#include "runtime/executable.h"

#include <algorithm>

#include "base/check.h"
#include "base/number.h"
#include "runtime/memory.h"
#include "runtime/strided.h"

namespace tilestitch {
namespace {

using Home = Plan::Buffer::Home;

constexpr std::size_t kMostInstances = 256;

std::vector<int> buffers_of(const Plan::Step& step) {
  if (const auto* launch = std::get_if<Plan::Launch>(&step)) return launch->buffers;
  const auto& call = std::get<Plan::Extern>(step);
  std::vector<int> buffers = call.operands;
  buffers.insert(buffers.end(), call.results.begin(), call.results.end());
  return buffers;
}

std::vector<Lifetime> find_lifetimes(const Plan& plan) {
  std::vector<Lifetime> lifetimes(plan.buffers.size(), {0, -1, -1});
  const auto steps = static_cast<int>(plan.steps.size());
  for (int step = 0; step < steps; ++step) {
    for (const int buffer : buffers_of(plan.steps[step])) {
      if (lifetimes[buffer].first_step < 0) lifetimes[buffer].first_step = step;
      lifetimes[buffer].last_step = step;
    }
  }
  for (const int buffer : plan.outputs) lifetimes[buffer].last_step = steps;
  return lifetimes;
}

}  // namespace

/// The plan with its sizes worked out for one value of each symbol.
struct Executable::Instance {
  struct Buffer {
    Sizes shape;
    Sizes strides;
  };
  struct Step {
    Sizes sizes;
    Division<std::int64_t> division;
  };

  Instance(const Executable& owner, const Bindings& symbols) {
    std::vector<Lifetime> temporaries = owner.lifetimes_;
    for (const Plan::Buffer& buffer : owner.plan_.buffers) {
      if (buffer.home == Home::arena) {
        const Sym bytes = element_count(buffer.shape) * bytes_of(buffer.dtype);
        temporaries[buffers.size()].bytes = bytes.evaluate(symbols);
      }
      buffers.push_back({evaluate(buffer.shape, symbols), evaluate(buffer.strides, symbols)});
    }
    arena = lay_out_arena(temporaries);
    for (const Plan::Step& planned : owner.plan_.steps) {
      Step& step = steps.emplace_back();
      const auto* launch = std::get_if<Plan::Launch>(&planned);
      if (launch == nullptr) continue;
      step.sizes = evaluate(launch->sizes, symbols);
      step.division =
          evaluate(owner.kernels_[launch->kernel].division, bind_size_parameters(step.sizes));
      scratch_bytes = std::max(scratch_bytes, step.division.scratch_bytes);
    }
  }

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  ArenaLayout arena;
  std::int64_t scratch_bytes = 0;
};

/// One run of the plan.
class Executable::Call {
 public:
  Call(const Executable& owner, const Instance& instance, Host& host, int threads)
      : owner_(owner),
        plan_(owner.plan_),
        instance_(instance),
        host_(host),
        team_(threads),
        arena_(instance.arena.bytes + threads * instance.scratch_bytes),
        tensors_(plan_.buffers.size()) {}

  std::vector<Tensor> run(std::vector<Tensor> inputs) {
    if (inputs.size() != plan_.inputs.size()) {
      fail("the program takes {} inputs, but got {}", plan_.inputs.size(), inputs.size());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      adopt(plan_.inputs[i], std::move(inputs[i]), "input", i);
    }
    for (step_ = 0; step_ < std::ssize(plan_.steps); ++step_) {
      std::visit([&](const auto& step) { perform(step); }, plan_.steps[step_]);
    }
    return tensors_of(plan_.outputs);
  }

 private:
  void perform(const Plan::Launch& step) {
    addresses_.clear();
    for (const int buffer : step.buffers) addresses_.push_back(address_of(buffer));
    const Instance::Step& sized = instance_.steps[step_];
    raise_if_set(launch(team_, owner_.kernels_[step.kernel].code.entry, sized.division,
                        addresses_.data(), sized.sizes.data(),
                        arena_.data() + instance_.arena.bytes));
    release(step.buffers);
  }

  void perform(const Plan::Extern& step) {
    team_.dismiss();  // The host has threads of its own.
    std::vector<Tensor> results = host_.call(step.callee, tensors_of(step.operands));
    if (results.size() != step.results.size()) {
      fail("{} returned {} results instead of {}", step.name, results.size(), step.results.size());
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      adopt(step.results[i], std::move(results[i]), step.name + ": result", i);
    }
    release(step.operands);
    release(step.results);
  }

  /// Takes a tensor from outside, which kernels must be able to trust.
  void adopt(int buffer, Tensor tensor, std::string_view role, std::size_t position) {
    const Plan::Buffer& planned = plan_.buffers[buffer];
    const auto& [shape, strides] = instance_.buffers[buffer];
    if (!planned.opaque) {
      if (tensor.dtype() != planned.dtype || tensor.shape() != shape) {
        fail("{} {} is {}, but must be {}{}", role, position, describe(tensor), planned.dtype,
             bracketed(shape));
      }
      if (tensor.raw_data() == nullptr && std::ranges::count(shape, 0) == 0) {
        fail("{} {} has no memory", role, position);
      }
      if (!has_strides(tensor, strides)) {
        Tensor relaid = host_.allocate(planned.dtype, shape, strides);
        copy_elements(tensor, relaid);
        tensor = std::move(relaid);
      }
    }
    tensors_[buffer] = std::move(tensor);
  }

  void* address_of(int buffer) {
    const Plan::Buffer& planned = plan_.buffers[buffer];
    if (planned.home == Home::arena) return arena_.data() + instance_.arena.offsets[buffer];
    if (planned.home == Home::constant) return planned.data.raw_data();
    return tensor_of(buffer).raw_data();
  }

  const Tensor& tensor_of(int buffer) {
    const Plan::Buffer& planned = plan_.buffers[buffer];
    if (planned.home == Home::host && !tensors_[buffer].owner()) {
      const auto& [shape, strides] = instance_.buffers[buffer];
      tensors_[buffer] = host_.allocate(planned.dtype, shape, strides);
    }
    return tensors_[buffer];
  }

  std::vector<Tensor> tensors_of(const std::vector<int>& buffers) {
    std::vector<Tensor> tensors;
    tensors.reserve(buffers.size());
    for (const int buffer : buffers) tensors.push_back(tensor_of(buffer));
    return tensors;
  }

  void release(const std::vector<int>& buffers) {
    for (const int buffer : buffers) {
      const bool dead = owner_.lifetimes_[buffer].last_step == step_;
      if (dead && plan_.buffers[buffer].home != Home::input) tensors_[buffer] = {};
    }
  }

  const Executable& owner_;
  const Plan& plan_;
  const Instance& instance_;
  Host& host_;
  Team team_;
  Arena arena_;
  std::vector<Tensor> tensors_;
  std::vector<void*> addresses_;
  std::int64_t step_ = 0;
};

Executable::Executable(Plan plan, std::vector<ReadyKernel> kernels)
    : plan_(std::move(plan)), kernels_(std::move(kernels)), lifetimes_(find_lifetimes(plan_)) {}

std::vector<Tensor> Executable::run(std::vector<Tensor> inputs, const Bindings& symbols, Host& host,
                                    int threads) const {
  const auto instance = instance_for(symbols);
  return Call(*this, *instance, host, usable_threads(threads)).run(std::move(inputs));
}

std::shared_ptr<const Executable::Instance> Executable::instance_for(
    const Bindings& symbols) const {
  const std::scoped_lock lock(instances_mutex_);
  if (const auto found = instances_.find(symbols); found != instances_.end()) return found->second;
  for (const auto& [name, value] : symbols) {
    if (value < 0) fail("the size '{}' is {}, but cannot be negative", name, value);
  }
  if (instances_.size() == kMostInstances) instances_.clear();  // They are cheap to make again.
  auto instance = std::make_shared<const Instance>(*this, symbols);
  instances_.emplace(symbols, instance);
  return instance;
}

}  // namespace tilestitch
