#pragma once

#include <string>

namespace tilestitch {
/// @addtogroup tensors
/// @{

/// The memory that holds a tensor's elements: the host's or a GPU's.
class Device {
 public:
  /// The host.
  constexpr Device() = default;
  /// The GPU of that number. Throws UserError if it is negative.
  static Device cuda(int index = 0);

  /// Whether it is a GPU.
  bool is_cuda() const { return index_ >= 0; }
  /// The GPU's number, or -1.
  int index() const { return index_; }

  /// Whether both are the same device.
  bool operator==(const Device&) const = default;

 private:
  int index_ = -1;
};

/// The device's name, such as "cpu" or "cuda:0".
std::string to_string(Device device);

/// The number of GPUs, or 0 if there is no driver.
int cuda_device_count();

/// While it lives, this thread's work for the GPU goes to `stream`, which is a cudaStream_t, and
/// not to the default stream. The stream must outlive the tensors that are made on it.
class UseStream {
 public:
  /// Makes `stream` this thread's stream for the device.
  UseStream(Device device, void* stream);
  /// Restores the previous stream.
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

/// @}
}  // namespace tilestitch
