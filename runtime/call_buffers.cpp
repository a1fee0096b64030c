#include "runtime/call_buffers.h"

#include <algorithm>

#include "base/check.h"
#include "runtime/backend.h"
#include "runtime/guard_pages.h"
#include "runtime/strided.h"

namespace tilestitch {

using Storage = Plan::Buffer::Storage;

Workspace::Workspace(std::int64_t bytes, Device device, Host& host)
    : on_host_(is_host(device) ? bytes : 0) {
  if (!is_host(device) && bytes > 0) on_device_ = host.allocate(DType::u8, {bytes}, {1}, device);
}

CallBuffers::CallBuffers(const Plan& plan, const Schedule& schedule, Host& host, Device device)
    : plan_(plan),
      schedule_(schedule),
      host_(host),
      device_(device),
      misaligned_bits_(backend_of(device).alignment - 1),
      are_guarded_(guard_pages() != GuardPages::off),
      tensors_(plan.buffers.size()) {}

void CallBuffers::start_phase(const Bindings& symbols) {
  auto layout = schedule_.layout_for(phases_.size(), symbols);
  const std::int64_t bytes = are_guarded_ ? 0 : layout->arena->bytes;
  phases_.push_back({std::move(layout), Workspace(bytes, device_, host_)});
}

void CallBuffers::adopt(int buffer, Tensor tensor, std::string_view role, std::size_t position) {
  const Plan::Buffer& planned = plan_.buffers[buffer];
  const auto& [shape, strides, bytes] = sizes_of(buffer);
  if (!planned.opaque) {
    if (tensor.dtype() != planned.dtype || tensor.shape() != shape) {
      fail("{} {} is {}, but must be {}{}", role, position, describe(tensor), planned.dtype,
           bracketed(shape));
    }
    if (tensor.raw_data() == nullptr && std::ranges::count(shape, 0) == 0) {
      fail("{} {} has no memory", role, position);
    }
    if (!is_within_reach(tensor) && schedule_.use_of(buffer).is_written_in_place)
      tensor = relaid(buffer, tensor, device_);
    if (!has_strides(tensor, strides)) tensor = relaid(buffer, tensor, tensor.device());
  }
  tensors_[buffer] = std::move(tensor);
}

void CallBuffers::separate_inputs() {
  std::vector<Tensor> written;
  for (const auto& [position, source] : plan_.updates) {
    if (source == plan_.inputs[position]) written.push_back(tensors_[source]);
  }
  if (written.empty()) return;
  const AddressRanges ranges(written);
  for (const int input : plan_.inputs) {
    if (bound_address_of(input) != nullptr) continue;
    Tensor& tensor = tensors_[input];
    const int itself = schedule_.use_of(input).is_written_in_place ? 1 : 0;
    if (ranges.count_meeting(AddressRange(tensor)) > itself)
      tensor = relaid(input, tensor, device_);
  }
}

void CallBuffers::separate_outputs(const std::vector<Tensor>& updated) {
  const AddressRanges ranges(updated);
  for (const int output : plan_.outputs) {
    if (plan_.buffers[output].opaque || plan_.buffers[output].storage == Storage::host) continue;
    Tensor& tensor = tensors_[output];
    if (ranges.count_meeting(AddressRange(tensor)) > 0)
      tensor = relaid(output, tensor, tensor.device());
  }
}

void CallBuffers::offer_destination(int buffer, const Tensor& destination) {
  const Plan::Buffer& planned = plan_.buffers[buffer];
  if (planned.storage != Storage::host || schedule_.use_of(buffer).phase != 0) return;
  const auto& [shape, strides, bytes] = sizes_of(buffer);
  if (is_within_reach(destination) && destination.dtype() == planned.dtype &&
      destination.shape() == shape && has_strides(destination, strides)) {
    tensors_[buffer] = destination;
  }
}

void* CallBuffers::address_of(int buffer) {
  if (const Schedule::Use& use = schedule_.use_of(buffer); use.is_temporary) {
    if (are_guarded_) return tensor_of(buffer).raw_data();
    const auto& [layout, arena] = phases_[use.phase];
    return arena.data() + layout->arena->offsets[use.slot];
  }
  if (void* const address = bound_address_of(buffer)) return address;
  const Plan::Buffer& planned = plan_.buffers[buffer];
  if (planned.storage == Storage::constant) return planned.data.raw_data();
  const Tensor& tensor = tensor_of(buffer);
  if (is_within_reach(tensor)) return tensor.raw_data();
  if (!moved_.contains(buffer)) moved_[buffer] = relaid(buffer, tensor, device_);
  return moved_[buffer].raw_data();
}

/// The inputs are the first buffers.
void* CallBuffers::bound_address_of(int buffer) const {
  return bound_ != nullptr && buffer < std::ssize(plan_.inputs) ? bound_->address_at(buffer)
                                                                : nullptr;
}

Tensor CallBuffers::view_of(int buffer) {
  const auto& [shape, strides, bytes] = sizes_of(buffer);
  return Tensor::borrow(address_of(buffer), plan_.buffers[buffer].dtype, shape, strides, nullptr,
                        device_);
}

std::vector<Tensor> CallBuffers::tensors_of(const std::vector<int>& buffers) {
  std::vector<Tensor> tensors;
  tensors.reserve(buffers.size());
  for (const int buffer : buffers)
    tensors.push_back(schedule_.use_of(buffer).is_temporary ? view_of(buffer) : tensor_of(buffer));
  return tensors;
}

std::vector<Tensor> CallBuffers::for_host(const std::vector<int>& buffers) {
  std::vector<Tensor> tensors = tensors_of(buffers);
  if (host_.result_device == device_) return tensors;
  std::map<int, std::size_t> firsts;  // What was one tensor stays one.
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (tensors[i].device() != device_ || plan_.buffers[buffers[i]].opaque) continue;
    const std::size_t first = firsts.try_emplace(buffers[i], i).first->second;
    tensors[i] = first < i ? tensors[first] : relaid(buffers[i], tensors[i], host_.result_device);
  }
  return tensors;
}

void CallBuffers::release(const std::vector<int>& buffers, int time) {
  for (const int buffer : buffers) {
    if (schedule_.use_of(buffer).last_time != time) continue;
    tensors_[buffer] = {};
    moved_.erase(buffer);
  }
}

void CallBuffers::rewind() {
  for (const auto& [input, source] : plan_.updates) {
    tensor_of(source);  // If it is empty, no launch has asked for it.
    std::swap(tensors_[plan_.inputs[input]], tensors_[source]);
  }
  while (phases_.size() > 1) phases_.pop_back();
}

char* CallBuffers::scratch(std::int64_t bytes) {
  if (!scratch_ || bytes > scratch_bytes_) scratch_.emplace(scratch_bytes_ = bytes);
  return scratch_->data();
}

const Schedule::Layout::Buffer& CallBuffers::sizes_of(int buffer) const {
  const Schedule::Use& use = schedule_.use_of(buffer);
  return phases_[use.phase].layout->buffers[use.kind];
}

const Tensor& CallBuffers::tensor_of(int buffer) {
  if (bound_address_of(buffer) != nullptr) return bound_->tensor_at(buffer);
  const Plan::Buffer& planned = plan_.buffers[buffer];
  const bool is_there = tensors_[buffer].owner() || tensors_[buffer].raw_data() != nullptr;
  if (!is_there && (planned.storage == Storage::host || planned.storage == Storage::arena)) {
    const auto& [shape, strides, bytes] = sizes_of(buffer);
    tensors_[buffer] = planned.storage == Storage::host
                           ? host_.allocate(planned.dtype, shape, strides, device_)
                           : allocate_strided(planned.dtype, shape, strides, device_);
  }
  return tensors_[buffer];
}

bool CallBuffers::is_within_reach(const Tensor& tensor) const {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.raw_data());
  return tensor.device() == device_ && (address & misaligned_bits_) == 0;
}

Tensor CallBuffers::relaid(int buffer, const Tensor& tensor, Device device) {
  const Tensor copy =
      host_.allocate(tensor.dtype(), tensor.shape(), sizes_of(buffer).strides, device);
  copy_elements(tensor, copy);
  return copy;
}

}  // namespace tilestitch
