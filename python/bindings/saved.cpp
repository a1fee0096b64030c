#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "compiler/ops/results.h"
#include "formats/stored_tensor.h"
#include "python/bindings/bindings.h"
#include "python/bindings/gil.h"
#include "python/bindings/tensors.h"
#include "runtime/cuda/gpu.h"
#include "runtime/strided.h"
#include "serving/loaded_program.h"
#include "serving/ports.h"
#include "serving/program_file.h"
#include "tilestitch/program.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilestitch::python {
namespace {

using Objects = std::vector<nb::object>;
using NamedObjects = std::map<std::string, nb::object>;

std::vector<std::pair<std::string, std::string>> described(const std::vector<Port>& ports) {
  std::vector<std::pair<std::string, std::string>> texts;
  texts.reserve(ports.size());
  for (const Port& it : ports) texts.emplace_back(it.name, to_string(it.type));
  return texts;
}

/// The program refuses a wrong count, with the better message.
std::vector<Tensor> import_all(const Objects& objects, const std::vector<Port>& ports) {
  std::vector<Tensor> tensors(objects.size());
  for (std::size_t i = 0; i < std::min(objects.size(), ports.size()); ++i) {
    tensors[i] = import_array(objects[i], ports[i].is_written, "'" + ports[i].name + "'");
  }
  return tensors;
}

Objects run_saved(const Program& program, const Objects& inputs, const NamedObjects& state,
                  const Objects& outputs) {
  const std::vector<Tensor> arguments = import_all(inputs, program.inputs());
  const auto homes =
      outputs.empty() ? std::vector<Tensor>{} : import_all(outputs, program.outputs());
  State tensors;
  for (const auto& [name, object] : state)
    tensors[name] = import_array(object, true, "the state '" + name + "'");
  std::vector<Tensor> results;
  {
    const WithoutGil unlocked;
    results = program.run(arguments, tensors, homes);
    // The caller knows nothing of our stream, and may free or read its arrays at once.
    for (const auto* all : {&arguments, &homes}) cuda::finish(device_of(*all));
    for (const auto& [name, tensor] : tensors) cuda::finish(tensor.device());
  }
  if (!outputs.empty()) return outputs;
  Objects arrays;
  for (const Tensor& it : results) arrays.push_back(export_array(it));
  return arrays;
}

Program load_with(const std::filesystem::path& path, const OptionTexts& texts, nb::handle logger) {
  const Options options = options_from(texts, logger);
  const WithoutGil unlocked;
  return load(path, options);
}

using Unsaved = std::tuple<std::string, const ir::Graph*, std::map<int, nb::object>>;

void save_entries(const std::filesystem::path& path, const std::vector<Unsaved>& given) {
  std::vector<UnsavedEntry> entries;
  for (const auto& [name, graph, held] : given) {
    entries.push_back({name, graph, {}});
    for (const auto& [position, object] : held)
      entries.back().held[position] = borrow_tensor(object);
  }
  const WithoutGil unlocked;
  write_program(path, entries);
}

/// The dtype, the shape, the elements and the GPU, or -1 for the host.
using ArrayParts = std::tuple<int, Sizes, nb::bytes, int>;

ArrayParts parts_of(nb::handle array) {
  const Tensor tensor = import_array(array, false, "the array");
  const Bytes elements = formats::bytes_of_elements(tensor);
  return {static_cast<int>(tensor.dtype()), tensor.shape(),
          nb::bytes(elements.view.data(), elements.view.size()),
          tensor.device().is_cuda() ? tensor.device().index() : -1};
}

nb::object array_from(const ArrayParts& parts) {
  const auto& [number, shape, elements, gpu] = parts;
  const auto dtype = static_cast<DType>(number);
  if (number < 0 || dtype > DType::f64 || formats::bytes_for(shape, dtype) != elements.size())
    fail("the pickled array is damaged");
  const Tensor view = formats::tensor_over({{elements.c_str(), elements.size()}, {}}, dtype, shape);
  return export_array(gpu < 0 ? view.clone() : view.to(Device::cuda(gpu)));
}

}  // namespace

Options options_from(const OptionTexts& texts, nb::handle logger) {
  Options options = options_from(texts);
  if (!logger.is_none()) {
    options.log = [held = hold_tensor(logger, true)](LogLevel level, const std::string& message) {
      const WithGil gil;
      log_to(object_of(held), level, message);
    };
  }
  return options;
}

void bind_saved(nb::module_& module) {
  nb::class_<Program>(module, "LoadedProgram")
      .def("entries", &Program::entries)
      .def("entry", &Program::entry)
      .def("inputs", [](const Program& it) { return described(it.inputs()); })
      .def("outputs", [](const Program& it) { return described(it.outputs()); })
      .def("new_state",
           [](const Program& it) {
             NamedObjects state;
             for (const auto& [name, tensor] : it.new_state()) state[name] = export_array(tensor);
             return state;
           })
      .def("preload", &Program::preload, nb::call_guard<WithoutGil>())
      .def(
          "content_digest",
          [](const Program& it) {
            return to_string(detail::LoadedProgram::of(it).content_digest());
          },
          nb::call_guard<WithoutGil>())
      .def("run", run_saved);
  module.def("load", load_with, "path"_a, "options"_a, "logger"_a.none());
  module.def("in_order", in_order<nb::object>);
  module.def("named_output", ops::named_output);
  module.def("save", save_entries);
  module.def("parts_of_array", parts_of);
  module.def("array_from_parts", array_from);
}

}  // namespace tilestitch::python
