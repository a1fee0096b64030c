#include "tilestitch/profile.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/bindings.h"
#include "python/bindings/gil.h"

namespace nb = nanobind;

namespace tilestitch::python {

void bind_profile(nb::module_& module) {
  nb::class_<Profile::Kernel>(module, "KernelTime")
      .def_ro("name", &Profile::Kernel::name)
      .def_ro("launches", &Profile::Kernel::launches)
      .def_ro("seconds", &Profile::Kernel::seconds)
      .def_ro("flops", &Profile::Kernel::flops)
      .def_ro("bytes", &Profile::Kernel::bytes);
  nb::class_<Limits>(module, "Limits")
      .def_ro("flops_per_second", &Limits::flops_per_second)
      .def_ro("int8_ops_per_second", &Limits::int8_ops_per_second)
      .def_ro("bf16_flops_per_second", &Limits::bf16_flops_per_second)
      .def_ro("bytes_per_second", &Limits::bytes_per_second);
  module.def(
      "measure_limits", [](int threads) { return measure_limits({.threads = threads}); },
      nb::call_guard<WithoutGil>());
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<>())
      .def("stop", &Profile::stop)
      .def("kernels", &Profile::kernels)
      .def("table", &Profile::table)
      .def("chrome_trace", &Profile::chrome_trace);
}

}  // namespace tilestitch::python
