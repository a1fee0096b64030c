#pragma once

#include "codegen/kernel_store.h"

namespace tilestitch::autotune {

/// The best of several short runs, in operations a second: f32 on a CPU, and bf16 on a GPU.
double measure_peak_flops(const codegen::KernelStore& store, int threads);

/// The best of several ways to read memory that no cache can hold, in bytes a second.
double measure_bandwidth(const codegen::KernelStore& store, int threads);

}  // namespace tilestitch::autotune
