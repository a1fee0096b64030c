#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/bound_inputs.h"
#include "runtime/host.h"
#include "runtime/memory.h"
#include "runtime/schedule.h"

namespace tilestitch {

/// Memory for temporaries or for scratch. A GPU's comes from the host, whose allocator knows the
/// streams.
class Workspace {
 public:
  Workspace(std::int64_t bytes, Device device, Host& host);

  char* data() const {
    return on_host_.data() != nullptr ? on_host_.data() : static_cast<char*>(on_device_.raw_data());
  }

 private:
  Arena on_host_;
  Tensor on_device_;
};

/// Where each buffer of a plan lies during one call.
class CallBuffers {
 public:
  CallBuffers(const Plan& plan, const Schedule& schedule, Host& host, Device device);

  /// Lays out the buffers whose sizes have become known.
  void start_phase(const Bindings& symbols);
  Schedule::Layout& layout() const { return *phases_.back().layout; }
  /// In the test mode of guard_pages.h.
  bool are_guarded() const { return are_guarded_; }

  /// The inputs that it has addresses for need no adopt().
  void rely_on(const BoundInputs& bound) { bound_ = &bound; }
  /// Takes a tensor from outside, which kernels must be able to trust.
  void adopt(int buffer, Tensor tensor, std::string_view role, std::size_t position);
  /// A write in place must not show through another input, so such an input is copied.
  void separate_inputs();
  /// An output may be an input under another name, and must keep its value when that is updated.
  void separate_outputs(const std::vector<Tensor>& updated);
  /// The buffer is computed straight into `destination`, if that fits.
  void offer_destination(int buffer, const Tensor& destination);

  void* address_of(int buffer);
  std::int64_t bytes_in(int buffer) const { return sizes_of(buffer).bytes; }
  Tensor view_of(int buffer);
  const Tensor& tensor_of(int buffer);
  std::vector<Tensor> tensors_of(const std::vector<int>& buffers);
  /// The same, on the device where the host wants them.
  std::vector<Tensor> for_host(const std::vector<int>& buffers);

  /// Lets go of those whose last use is at this time of the schedule.
  void release(const std::vector<int>& buffers, int time);
  /// Readies a loop's body for the next iteration, in which the updated inputs have their new
  /// values.
  void rewind();

  /// Memory for kernels on the host, which is theirs until the next request.
  char* scratch(std::int64_t bytes);
  /// Room for the addresses of one round of launches, which is kept from round to round.
  std::vector<void*>& address_list() { return address_list_; }

 private:
  struct Phase {
    std::shared_ptr<Schedule::Layout> layout;
    Workspace arena;
  };

  const Schedule::Layout::Buffer& sizes_of(int buffer) const;
  void* bound_address_of(int buffer) const;
  bool is_within_reach(const Tensor& tensor) const;
  Tensor relaid(int buffer, const Tensor& tensor, Device device);

  const Plan& plan_;
  const Schedule& schedule_;
  Host& host_;
  Device device_;
  std::uintptr_t misaligned_bits_;
  bool are_guarded_;
  const BoundInputs* bound_ = nullptr;
  std::vector<Phase> phases_;
  std::vector<Tensor> tensors_;
  /// Copies for kernels, of the tensors that are out of their reach.
  std::map<int, Tensor> moved_;
  std::optional<Arena> scratch_;
  std::int64_t scratch_bytes_ = 0;
  std::vector<void*> address_list_;
};

}  // namespace tilestitch
