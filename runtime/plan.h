#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "runtime/launch.h"
#include "tilestitch/tensor.h"

namespace tilestitch {

/// A program ready to run: buffers, and the steps that fill them. It holds no weights.
struct Plan {
  struct Buffer {
    enum class Home : std::uint8_t {
      input,     ///< The caller brings it.
      constant,  ///< Part of the program.
      arena,     ///< A temporary that only kernels see.
      host,      ///< Memory of its own, because the caller or an extern step gets to keep it.
      result,    ///< An extern step returns it.
    };

    Home home = Home::arena;
    DType dtype = DType::f32;
    Shape shape{};
    Shape strides{};
    bool opaque = false;  ///< Not an array that kernels can read: only the host understands it.
    Tensor data{};        ///< For a constant.
  };

  struct Launch {
    int kernel = 0;
    std::vector<int> buffers;
    Shape sizes;  ///< The kernel's size parameters, in terms of the program's symbols.
  };

  /// An operator that the host runs.
  struct Extern {
    std::int64_t callee = 0;
    std::string name;
    std::vector<int> operands;
    std::vector<int> results;
  };

  using Step = std::variant<Launch, Extern>;

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

/// The name that a kernel knows its size parameter number `position` by.
std::string size_parameter(std::size_t position);
/// The bindings of a kernel's size parameters.
Bindings bind_size_parameters(const std::vector<std::int64_t>& sizes);

std::string to_string(const Plan& plan);

}  // namespace tilestitch
