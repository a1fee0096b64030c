#include "serving/quantize/quantize.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "python/bindings/bindings.h"
#include "python/bindings/gil.h"
#include "python/bindings/tensors.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilestitch::python {
namespace {

quantization::Report quantize_file(const std::filesystem::path& source,
                                   const std::filesystem::path& destination,
                                   const std::string& entry,
                                   const std::vector<std::vector<nb::object>>& samples,
                                   std::optional<double> max_error, const OptionTexts& options) {
  quantization::Request request{.entry = entry, .max_error = max_error};
  for (const auto& arrays : samples) {
    quantization::Sample& sample = request.samples.emplace_back();
    for (const nb::object& array : arrays) {
      const std::string role =
          fmt::format("argument {} of sample {}", sample.size() + 1, request.samples.size());
      sample.push_back(import_array(array, false, role));
    }
  }
  const WithoutGil unlocked;
  return quantization::quantize(source, destination, request, options_from(options));
}

auto layers_as_tuples(const quantization::Report& report) {
  std::vector<std::tuple<std::string, std::string, std::int64_t, std::optional<double>>> layers;
  layers.reserve(report.layers.size());
  for (const auto& it : report.layers)
    layers.emplace_back(visible(it.name), to_string(it.precision), it.bytes, it.error);
  return layers;
}

}  // namespace

void bind_quantize(nb::module_& module) {
  using quantization::Report;
  nb::class_<Report>(module, "QuantizationReport")
      .def_ro("bytes_before", &Report::bytes_before)
      .def_ro("bytes_after", &Report::bytes_after)
      .def_ro("error", &Report::error)
      .def("layers", layers_as_tuples)
      .def("text", [](const Report& it) { return to_string(it); });
  module.def("quantize", quantize_file, "source"_a, "destination"_a, "entry"_a, "samples"_a,
             "max_error"_a.none(), "options"_a);
}

}  // namespace tilestitch::python
