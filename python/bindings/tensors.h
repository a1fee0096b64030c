#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "tilestitch/tensor.h"

// Python's tensors cross as DLPack, without a copy and without linking to their library. A Tensor
// made here has the Python object as its owner, so it goes back as the very same object.
namespace tilestitch::python {

/// Sets the DLPack exchange interface for all tensors: one that leaves copy-on-write memory as it
/// is. From then on, make a tensor writable before handing it over to be written.
void borrow_through(const nanobind::capsule& api);

/// The caller keeps the object alive. An opaque one can be anything, and is not looked at.
Tensor borrow_tensor(nanobind::handle object, bool opaque = false);

/// Like borrow_tensor(), but holds a reference, which any thread may drop.
Tensor hold_tensor(nanobind::handle object, bool opaque = false);

nanobind::object object_of(const Tensor& tensor);

// These two take any library's arrays, by DLPack's slower and older protocol.

/// `role` names it in errors.
Tensor import_array(nanobind::handle object, bool is_written, const std::string& role);
/// A NumPy array, unless NumPy lacks the dtype or it is on a GPU. It waits for that GPU.
nanobind::object export_array(const Tensor& tensor);

/// As borrow_tensor() sees it, with no allocation. It holds until the tensor changes.
nanobind::dlpack::dltensor describe_array(nanobind::handle object);

}  // namespace tilestitch::python
