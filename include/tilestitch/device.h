#pragma once

#include <string>

namespace tilestitch {

/// Where a tensor's elements lie: by default in the host's memory.
class Device {
 public:
  constexpr Device() = default;
  /// The GPU of that number. Throws UserError if it is negative.
  static Device cuda(int index = 0);

  bool is_cuda() const { return index_ >= 0; }
  /// The GPU's number, or -1.
  int index() const { return index_; }

  bool operator==(const Device&) const = default;

 private:
  int index_ = -1;
};

/// "cpu" or "cuda:0".
std::string to_string(Device device);

/// 0 if there is no driver.
int cuda_device_count();

/// While it lives, this thread's work for the GPU goes to `stream`, which is a cudaStream_t, and
/// not to the default stream. The stream must outlive the tensors that are made on it.
class UseStream {
 public:
  UseStream(Device device, void* stream);
  ~UseStream();
  UseStream(const UseStream&) = delete;
  UseStream& operator=(const UseStream&) = delete;

  /// The stream that this thread uses for the device.
  static void* current(Device device);

 private:
  Device device_;
  void* stream_;
  const UseStream* outer_;
};

}  // namespace tilestitch
