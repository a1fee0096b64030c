#include "python/bindings/bindings.h"
#include "tilestitch/error.h"
#include "tilestitch/stats.h"

namespace nb = nanobind;
namespace ts = tilestitch;

NB_MODULE(_core, module) {
  module.doc() = "The compiler behind the tilestitch package. Nothing here is public.";
  // Dynamo keeps compiled functions until after this module is torn down.
  nb::set_leak_warnings(false);

  const nb::exception<ts::Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<ts::InternalError> internal_error(module, "InternalError", error);
  const nb::exception<ts::UserError> user_error(module, "UserError", error);
  // Eager PyTorch raises IndexError for some operators and RuntimeError for others.
  const nb::exception<ts::IndexError> index_error(
      module, "BadIndexError", nb::make_tuple(user_error, nb::handle(PyExc_IndexError)));

  module.def("stats", [] {
    const ts::Stats stats = ts::stats();
    nb::typed<nb::dict, nb::str, int> counts;
    counts["kernels_compiled"] = stats.kernels_compiled;
    counts["cache_hits"] = stats.cache_hits;
    counts["configs_measured"] = stats.configs_measured;
    counts["fallback_ops"] = stats.fallback_ops;
    return counts;
  });

  ts::python::bind_graph(module);
  ts::python::bind_program(module);
}
