#include "python/bindings/tensors.h"

#include <nanobind/ndarray.h>

#include <array>

#include "base/check.h"

namespace nb = nanobind;

namespace tilestitch::python {
namespace {

/// The table of functions that DLPack 1.x has a tensor class publish.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const void* older_api;
  std::array<const void*, 3> functions_that_transfer_ownership;
  int (*describe)(void* object, nb::dlpack::dltensor* out);
};

const ExchangeApi& exchange_api(nb::handle object) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(object.type(), name, nb::none());
  const auto* api = nb::isinstance<nb::capsule>(capsule)
                        ? static_cast<const ExchangeApi*>(nb::borrow<nb::capsule>(capsule).data())
                        : nullptr;
  if (api == nullptr || api->major_version != 1 || api->describe == nullptr) {
    fail("a {} does not offer DLPack's C exchange interface", nb::inst_name(object).c_str());
  }
  return *api;
}

DType dtype_from(nb::dlpack::dtype given) {
  using Code = nb::dlpack::dtype_code;
  constexpr std::array kCodes{Code::Bool, Code::UInt,  Code::Int,    Code::Int,   Code::Int,
                              Code::Int,  Code::Float, Code::Bfloat, Code::Float, Code::Float};
  for (std::size_t i = 0; i < kCodes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (given.code == static_cast<int>(kCodes.at(i)) && given.bits == 8 * size_of(dtype))
      return dtype;
  }
  fail("DLPack's dtype {} of {} bits is not supported", given.code, given.bits);
}

Tensor view_of(nb::handle object, bool opaque, std::shared_ptr<void> owner) {
  if (opaque) return Tensor::borrow(nullptr, DType::f32, {}, {}, std::move(owner));
  nb::dlpack::dltensor array;
  if (exchange_api(object).describe(object.ptr(), &array) != 0) throw nb::python_error();
  if (array.device.device_type != nb::device::cpu::value) fail("a tensor is not in host memory");
  return Tensor::borrow(
      static_cast<char*>(array.data) + array.byte_offset, dtype_from(array.dtype),
      Sizes(array.shape, array.shape + array.ndim),
      array.strides != nullptr ? Sizes(array.strides, array.strides + array.ndim) : Sizes{},
      std::move(owner));
}

}  // namespace

Tensor borrow_tensor(nb::handle object, bool opaque) {
  return view_of(object, opaque, {std::shared_ptr<void>(), object.ptr()});
}

Tensor hold_tensor(nb::handle object, bool opaque) {
  return view_of(object, opaque, {object.inc_ref().ptr(), [](PyObject* held) {
                                    const nb::gil_scoped_acquire gil;
                                    Py_DECREF(held);
                                  }});
}

nb::object object_of(const Tensor& tensor) {
  return nb::borrow(static_cast<PyObject*>(tensor.owner().get()));
}

}  // namespace tilestitch::python
