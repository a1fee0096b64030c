#include "runtime/host.h"

#include "base/check.h"
#include "runtime/strided.h"

namespace tilestitch {

Tensor Host::allocate(DType dtype, const Sizes& shape, const Sizes& strides, Device device) {
  return allocate_strided(dtype, shape, strides, device);
}

std::vector<Tensor> Host::call(std::int64_t callee, const std::vector<Tensor>& /*operands*/,
                               const Bindings& /*symbols*/) {
  fail("this program has an extern operator (number {}), but its caller runs none", callee);
}

void Host::run_subgraph(const std::string& /*label*/, const std::function<void()>& launches) {
  launches();
}

}  // namespace tilestitch
