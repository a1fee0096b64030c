#pragma once

#include <nanobind/nanobind.h>

#include "tilestitch/tensor.h"

// Python's tensors cross as DLPack, without a copy and without linking to their library. A Tensor
// made here has the Python object as its owner, so it goes back as the very same object.
namespace tilestitch::python {

/// The caller keeps the object alive. An opaque one can be anything, and is not looked at.
Tensor borrow_tensor(nanobind::handle object, bool opaque = false);

/// Like borrow_tensor(), but holds a reference, which any thread may drop.
Tensor hold_tensor(nanobind::handle object, bool opaque = false);

nanobind::object object_of(const Tensor& tensor);

}  // namespace tilestitch::python
