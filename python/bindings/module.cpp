#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>

#include "base/progress.h"
#include "python/bindings/bindings.h"
#include "python/bindings/gil.h"
#include "runtime/cuda/toolkit.h"
#include "tilestitch/error.h"
#include "tilestitch/log.h"
#include "tilestitch/stats.h"
#include "tools/commands.h"

namespace nb = nanobind;
namespace ts = tilestitch;

namespace {

nb::object package_logger() {
  return nb::module_::import_("logging").attr("getLogger")("tilestitch");
}

bool logger_shows_warnings() {
  const ts::python::WithGil gil;
  const nb::object level = nb::module_::import_("logging").attr("WARNING");
  return nb::cast<bool>(package_logger().attr("isEnabledFor")(level));
}

/// Makes a class for ``contextlib.closing`` of one whose destructor ends something.
template <class Scope, class... Arguments>
void bind_closable(nb::module_& module, const char* name) {
  struct Closable {
    explicit Closable(const Arguments&... arguments) : scope(std::in_place, arguments...) {}
    std::optional<Scope> scope;
  };
  nb::class_<Closable>(module, name).def(nb::init<Arguments...>()).def("close", [](Closable& it) {
    it.scope.reset();
  });
}

}  // namespace

void ts::python::log_to(nb::handle logger, LogLevel level, const std::string& message) {
  constexpr std::array kMethods{"debug", "info", "warning"};
  // A path in the message need not be UTF-8.
  const nb::object text =
      nb::bytes(message.data(), message.size()).attr("decode")("utf-8", "replace");
  logger.attr(kMethods.at(static_cast<std::size_t>(level)))("%s", text);
}

NB_MODULE(_core, module) {
  module.doc() = "The compiler behind the tilestitch package. Nothing here is public.";
  // Dynamo keeps compiled functions until after this module is torn down.
  nb::set_leak_warnings(false);

  const nb::exception<ts::Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<ts::InternalError> internal_error(module, "InternalError", error);
  const nb::exception<ts::CollectiveError> collective_error(module, "CollectiveError", error);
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

  module.def("command", [](const std::vector<nb::bytes>& words) {
    std::vector<const char*> arguments{"tilestitch"};
    arguments.reserve(words.size() + 1);
    for (const nb::bytes& it : words) arguments.push_back(it.c_str());
    ts::set_log_sink(nullptr);
    const ts::python::WithoutGil unlocked;
    return ts::tools::execute(static_cast<int>(arguments.size()), arguments.data());
  });

  ts::set_log_sink([](ts::LogLevel level, const std::string& message) {
    const ts::python::WithGil gil;
    ts::python::log_to(package_logger(), level, message);
  });
  ts::set_progress_consent(logger_shows_warnings);
  bind_closable<ts::Activity, std::string>(module, "Activity");
  bind_closable<ts::ProgressPause>(module, "ProgressPause");
  const nb::object encode = nb::module_::import_("os").attr("fsencode");
  for (const nb::handle folder : nb::module_::import_("sys").attr("path")) {
    if (nb::isinstance<nb::str>(folder) && nb::len(folder) > 0)
      ts::cuda::look_among_packages_in(nb::cast<nb::bytes>(encode(folder)).c_str());
  }
  ts::python::watch_interpreter();
  ts::python::bind_graph(module);
  ts::python::bind_operators(module);
  ts::python::bind_program(module);
  ts::python::bind_saved(module);
  ts::python::bind_quantize(module);
  ts::python::bind_sharded(module);
  ts::python::bind_generator(module);
  ts::python::bind_profile(module);
}
