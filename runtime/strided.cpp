#include "runtime/strided.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/check.h"
#include "base/number.h"
#include "base/shape.h"
#include "runtime/backend.h"
#include "runtime/memory.h"

namespace tilestitch {

void for_each_index(const Sizes& shape, const std::function<void(const Sizes&)>& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  Sizes index(shape.size(), 0);
  for (;;) {
    visit(index);
    auto axis = std::ssize(shape) - 1;
    while (axis >= 0 && ++index[axis] == shape[axis]) index[axis--] = 0;
    if (axis < 0) return;
  }
}

std::int64_t offset_of(const Sizes& index, const Sizes& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0});
}

Tensor allocate_strided(DType dtype, Sizes shape, Sizes strides, Device device) {
  constexpr double kMostBytes = 0x1p62;
  double rough = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    rough += static_cast<double>(shape[axis] - 1) * std::fabs(static_cast<double>(strides[axis]));
  }
  std::int64_t span = 0;
  if (std::ranges::count(shape, 0) == 0) {
    if (rough * static_cast<double>(size_of(dtype)) > kMostBytes) {
      fail<OutOfMemory>("out of memory: cannot allocate {}{}", dtype, bracketed(shape));
    }
    span = offset_of(shape, strides) - std::reduce(strides.begin(), strides.end()) + 1;
  }
  const std::int64_t bytes = span * bytes_of(dtype);
  auto memory = backend_of(device).allocate(device, bytes);
  void* data = memory.get();
  return Tensor::borrow(data, dtype, std::move(shape), std::move(strides), std::move(memory),
                        device);
}

Tensor held_by(std::shared_ptr<void> owner, const Tensor& tensor) {
  return Tensor::borrow(tensor.raw_data(), tensor.dtype(), tensor.shape(), tensor.strides(),
                        std::move(owner), tensor.device());
}

void fill_bytes(const Tensor& tensor, unsigned char byte) {
  const std::int64_t bytes = tensor.numel() * bytes_of(tensor.dtype());
  if (bytes > 0) backend_of(tensor.device()).fill(tensor, bytes, byte);
}

bool has_strides(const Tensor& tensor, const Sizes& strides) {
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != strides[axis]) {
      return tensor.numel() == 0;
    }
  }
  return true;
}

bool is_row_major(const Tensor& tensor) {
  return has_strides(tensor, evaluate(contiguous_strides(to_shape(tensor.shape())), {}));
}

AddressRange::AddressRange(const Tensor& tensor) {
  if (tensor.numel() == 0) return;
  low_ = reinterpret_cast<std::intptr_t>(tensor.raw_data());
  high_ = low_ + bytes_of(tensor.dtype());
  for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const std::int64_t travel = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (travel < 0 ? low_ : high_) += travel * bytes_of(tensor.dtype());
  }
}

AddressRanges::AddressRanges(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) {
    const AddressRange range(tensor);
    if (range.low_ == range.high_) continue;
    lows_.push_back(range.low_);
    highs_.push_back(range.high_);
  }
  std::ranges::sort(lows_);
  std::ranges::sort(highs_);
}

std::int64_t AddressRanges::count_meeting(const AddressRange& range) const {
  if (range.low_ == range.high_) return 0;
  const auto begun = std::ranges::lower_bound(lows_, range.high_) - lows_.begin();
  const auto ended = std::ranges::upper_bound(highs_, range.low_) - highs_.begin();
  return begun - ended;
}

bool any_overlap(const std::vector<Tensor>& tensors, const Sizes& positions) {
  std::vector<Tensor> chosen;
  chosen.reserve(positions.size());
  for (const std::int64_t position : positions) chosen.push_back(tensors.at(position));
  const AddressRanges ranges(chosen);
  std::int64_t meetings = 0;
  for (const Tensor& tensor : tensors) meetings += ranges.count_meeting(AddressRange(tensor));
  return meetings > ranges.size();  // Each meets itself.
}

std::optional<std::int64_t> find_overlap(const std::vector<Tensor>& tensors,
                                         const Sizes& positions) {
  if (positions.empty()) return std::nullopt;
  const auto all =
      any_overlap(tensors, positions) ? std::optional(AddressRanges(tensors)) : std::nullopt;
  for (const std::int64_t position : positions) {
    const Tensor& tensor = tensors[position];
    bool is_shared = all && all->count_meeting(AddressRange(tensor)) > 1;
    for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
      is_shared |= tensor.shape()[axis] > 1 && tensor.strides()[axis] == 0 && tensor.numel() > 0;
    }
    if (is_shared) return position;
  }
  return std::nullopt;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  ensure(from.dtype() == to.dtype() && from.shape() == to.shape(), "tensors differ in type");
  if (from.numel() == 0) return;
  backend_of(is_host(from.device()) ? to.device() : from.device()).copy(from, to);
}

Device device_of(const std::vector<Tensor>& tensors) {
  Device found;
  for (const Tensor& it : tensors) {
    if (is_host(it.device())) continue;
    if (!is_host(found) && found != it.device())
      fail("the tensors are on two GPUs, {} and {}", found, it.device());
    found = it.device();
  }
  return found;
}

std::string describe(const Tensor& tensor) {
  return to_string(tensor.dtype()) + bracketed(tensor.shape());
}

}  // namespace tilestitch
