#include <array>

#include "python/bindings/bindings.h"
#include "tilestitch/error.h"
#include "tilestitch/log.h"
#include "tilestitch/stats.h"

namespace nb = nanobind;
namespace ts = tilestitch;

namespace {

void log_in_python(ts::LogLevel level, const std::string& message) {
  constexpr std::array kMethods{"debug", "info", "warning"};
  const nb::gil_scoped_acquire gil;
  const nb::object logger = nb::module_::import_("logging").attr("getLogger")("tilestitch");
  // A path in the message need not be UTF-8.
  const nb::object text =
      nb::bytes(message.data(), message.size()).attr("decode")("utf-8", "replace");
  logger.attr(kMethods.at(static_cast<std::size_t>(level)))("%s", text);
}

}  // namespace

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

  ts::set_log_sink(log_in_python);
  ts::python::bind_graph(module);
  ts::python::bind_operators(module);
  ts::python::bind_program(module);
  ts::python::bind_profile(module);
}
