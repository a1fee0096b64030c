#include "python/bindings/tensors.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/check.h"
#include "formats/dlpack.h"
#include "python/bindings/gil.h"
#include "runtime/cuda/gpu.h"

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

/// It takes the place of each class's own, unless it is null.
const ExchangeApi* read_only_api = nullptr;

DType dtype_from(nb::dlpack::dtype given, std::string_view role = "a tensor") {
  return formats::dtype_from({given.code, given.bits, given.lanes}, role);
}

template <class... Access>
std::optional<Tensor> import_as(nb::handle object, std::string_view role) {
  auto array = std::make_shared<nb::ndarray<Access...>>();
  if (!nb::try_cast(object, *array, false)) return std::nullopt;
  const std::size_t rank = array->ndim();
  return Tensor::borrow(const_cast<void*>(static_cast<const void*>(array->data())),
                        dtype_from(array->dtype(), role),
                        Sizes(array->shape_ptr(), array->shape_ptr() + rank),
                        Sizes(array->stride_ptr(), array->stride_ptr() + rank), array,
                        formats::device_from(array->device_type(), array->device_id(), role));
}

template <class Framework>
nb::object export_as(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const auto [code, bits, lanes] = formats::dlpack_dtype(tensor.dtype());
  const DLDevice device = formats::dlpack_device(tensor.device());
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::cast(nb::ndarray<Framework>(tensor.raw_data(), shape.size(), shape.data(), owner,
                                         tensor.strides().data(), {code, bits, lanes},
                                         device.device_type, device.device_id));
}

Tensor view_of(nb::handle object, bool opaque, std::shared_ptr<void> owner) {
  if (opaque) return Tensor::borrow(nullptr, DType::f32, {}, {}, std::move(owner));
  const nb::dlpack::dltensor array = describe_array(object);
  return Tensor::borrow(
      static_cast<char*>(array.data) + array.byte_offset, dtype_from(array.dtype),
      Sizes(array.shape, array.shape + array.ndim),
      array.strides != nullptr ? Sizes(array.strides, array.strides + array.ndim) : Sizes{},
      std::move(owner),
      formats::device_from(array.device.device_type, array.device.device_id, "a tensor"));
}

}  // namespace

nb::dlpack::dltensor describe_array(nb::handle object) {
  nb::dlpack::dltensor array;
  const ExchangeApi& api = read_only_api != nullptr ? *read_only_api : exchange_api(object);
  if (api.describe(object.ptr(), &array) != 0) throw nb::python_error();
  if (array.data == nullptr && std::count(array.shape, array.shape + array.ndim, 0) == 0)
    fail("a tensor has elements, but its storage has no memory");
  return array;
}

void borrow_through(const nb::capsule& api) {
  read_only_api = static_cast<const ExchangeApi*>(api.data());
}

Tensor borrow_tensor(nb::handle object, bool opaque) {
  return view_of(object, opaque, {std::shared_ptr<void>(), object.ptr()});
}

Tensor hold_tensor(nb::handle object, bool opaque) {
  return view_of(object, opaque, {object.inc_ref().ptr(), [](PyObject* held) {
                                    const WithGil gil;
                                    Py_DECREF(held);
                                  }});
}

nb::object object_of(const Tensor& tensor) {
  return nb::borrow(static_cast<PyObject*>(tensor.owner().get()));
}

Tensor import_array(nb::handle object, bool is_written, const std::string& role) {
  if (auto tensor = is_written ? import_as<>(object, role) : import_as<nb::ro>(object, role))
    return *tensor;
  if (is_written && import_as<nb::ro>(object, role))
    fail("{} is read-only, but is written to; pass an array that can be, such as a copy", role);
  const nb::str reason(nb::module_::import_("tilestitch._arrays").attr("why_refused")(object));
  fail("{} {}", role, reason.c_str());
}

nb::object export_array(const Tensor& tensor) {
  if (tensor.device().is_cuda()) {
    {
      const WithoutGil unlocked;
      cuda::finish(tensor.device());
    }
    return export_as<nb::array_api>(tensor);
  }
  return tensor.dtype() == DType::bf16 ? export_as<nb::array_api>(tensor)
                                       : export_as<nb::numpy>(tensor);
}

}  // namespace tilestitch::python
