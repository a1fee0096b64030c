#pragma once

#include <optional>

// With OMP_PROC_BIND and its like, OpenMP binds the main thread to one core as soon as PyTorch is
// imported. Every thread that starts later inherits that core, though the process may use them all.
namespace tilestitch {

/// The CPUs in all of OpenMP's places, if it has bound the main thread to the first of several.
std::optional<int> cpus_behind_openmp_binding();

/// Lets the calling thread run on all those CPUs. It is for threads of our own.
void undo_openmp_binding();

}  // namespace tilestitch
