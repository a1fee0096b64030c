#pragma once

#include <cstdint>
#include <functional>

/// The back ends. Each has a folder in runtime/, codegen/ and autotune/, which defines the constant
/// of this name: a Backend, a codegen::Generator and an autotune::Benchmarker.
#define TILESTITCH_BACKENDS kCpu, kCuda

namespace tilestitch {

enum class BackendId : std::uint8_t { TILESTITCH_BACKENDS };

/// A layer's constants, by BackendId.
template <class Row>
using ByBackend = std::reference_wrapper<const Row>[];

}  // namespace tilestitch
