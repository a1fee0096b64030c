#include "serving/generation/steady_host.h"

#include <algorithm>

#include "runtime/strided.h"

namespace tilestitch::generation {

Tensor SteadyHost::allocate(DType dtype, const Sizes& shape, const Sizes& strides, Device device) {
  auto found = std::ranges::find_if(kept_, [&](const Tensor& it) {
    return it.owner().use_count() == 1 && it.dtype() == dtype && it.shape() == shape &&
           it.strides() == strides && it.device() == device;
  });
  if (found == kept_.end())
    found = kept_.insert(kept_.end(), Host::allocate(dtype, shape, strides, device));
  // Copies of a tensor count as one holder of its owner, so the caller gets a new one.
  return held_by(found->owner(), *found);
}

}  // namespace tilestitch::generation
