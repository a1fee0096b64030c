// What the simulator takes from a module's image.
#pragma once

#include <map>
#include <string>

namespace simulator {

struct Image {
  /// What ptxas found that a kernel needs.
  struct Needs {
    int registers = 32;
    int stack_bytes = 0;
  };

  std::string ptx;
  bool is_cubin = false;
  std::map<std::string, Needs> kernels = {};  ///< Empty for PTX text.
};

/// Takes PTX text, or a cubin that was built with -lineinfo and so carries its PTX.
Image read_image(const void* data);

}  // namespace simulator
