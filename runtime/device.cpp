#include "tilestitch/device.h"

#include <utility>

#include "base/check.h"

namespace tilestitch {
namespace {

thread_local const UseStream* innermost = nullptr;

}  // namespace

Device Device::cuda(int index) {
  if (index < 0) fail("a GPU's number cannot be {}", index);
  Device device;
  device.index_ = index;
  return device;
}

std::string to_string(Device device) {
  return device.is_cuda() ? fmt::format("cuda:{}", device.index()) : "cpu";
}

UseStream::UseStream(Device device, void* stream)
    : device_(device), stream_(stream), outer_(std::exchange(innermost, this)) {}

UseStream::~UseStream() { innermost = outer_; }

void* UseStream::current(Device device) {
  const UseStream* it = innermost;
  while (it != nullptr && it->device_ != device) it = it->outer_;
  return it != nullptr ? it->stream_ : nullptr;
}

}  // namespace tilestitch
