#include "runtime/bound_inputs.h"

#include <algorithm>

#include "base/check.h"
#include "runtime/backend.h"

namespace tilestitch {

BoundInputs::BoundInputs(const Plan& plan, Device device, std::vector<Tensor> inputs)
    : tensors_(std::move(inputs)), ranges_(tensors_) {
  ensure(tensors_.size() == plan.inputs.size(), "a plan is bound to other inputs than its own");
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Tensor& it = tensors_[i];
    const Plan::Buffer& planned = plan.buffers[plan.inputs[i]];
    const bool fits =
        it.device() == device && it.dtype() == planned.dtype &&
        reinterpret_cast<std::uintptr_t>(it.raw_data()) % backend_of(device).alignment == 0 &&
        to_shape(it.shape()) == planned.shape &&
        std::ranges::all_of(planned.strides, &Sym::is_constant) &&
        has_strides(it, evaluate(planned.strides, {}));
    addresses_.push_back(fits ? it.raw_data() : nullptr);
  }
}

}  // namespace tilestitch
