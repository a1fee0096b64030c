#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tilestitch/tensor.h"

namespace tilestitch {

/// Calls `visit` with every index of `shape`, in row-major order.
void for_each_index(const Sizes& shape, const std::function<void(const Sizes&)>& visit);

std::int64_t offset_of(const Sizes& index, const Sizes& strides);

/// Whether it is what Tensor's default constructor makes.
inline bool is_placeholder(const Tensor& it) {
  return it.raw_data() == nullptr && it.shape().empty();
}

/// New memory with the given strides, not initialised.
Tensor allocate_strided(DType dtype, Sizes shape, Sizes strides, Device device = {});

/// The same elements, which `owner` now keeps alive.
Tensor held_by(std::shared_ptr<void> owner, const Tensor& tensor);

/// Sets every byte of a row-major tensor.
void fill_bytes(const Tensor& tensor, unsigned char byte);

/// Whether `strides` address the tensor's elements just as its own do.
bool has_strides(const Tensor& tensor, const Sizes& strides);
bool is_row_major(const Tensor& tensor);

/// The memory from a tensor's lowest element to its highest.
class AddressRange {
 public:
  explicit AddressRange(const Tensor& tensor);

  bool meets(const AddressRange& other) const { return low_ < other.high_ && other.low_ < high_; }

 private:
  friend class AddressRanges;

  std::intptr_t low_ = 0;
  std::intptr_t high_ = 0;
};

/// Many of them, sorted, so that comparing all with all does not take quadratic time.
class AddressRanges {
 public:
  explicit AddressRanges(const std::vector<Tensor>& tensors);

  /// Those that are not empty.
  std::int64_t size() const { return std::ssize(lows_); }
  std::int64_t count_meeting(const AddressRange& range) const;

 private:
  std::vector<std::intptr_t> lows_;
  std::vector<std::intptr_t> highs_;
};

/// Whether one of the tensors at these positions may share memory with any other.
bool any_overlap(const std::vector<Tensor>& tensors, const Sizes& positions);

/// The first of these positions whose tensor repeats an element, or may share memory with another.
std::optional<std::int64_t> find_overlap(const std::vector<Tensor>& tensors,
                                         const Sizes& positions);

/// Both have the same shape and dtype. They may be on any devices.
void copy_elements(const Tensor& from, const Tensor& to);

/// The GPU that some of them are on, or else the host. Throws UserError if they are on two GPUs.
Device device_of(const std::vector<Tensor>& tensors);

/// "f32[2, 3]"
std::string describe(const Tensor& tensor);

}  // namespace tilestitch
