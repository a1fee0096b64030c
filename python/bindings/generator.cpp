#include "tilestitch/generator.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/bindings.h"
#include "python/bindings/gil.h"
#include "python/bindings/tensors.h"
#include "runtime/cuda/gpu.h"
#include "runtime/strided.h"
#include "serving/generation/format.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilestitch::python {
namespace {

/// A graph, and by the positions of its inputs, the tensors that it holds and the names.
using TracedPart =
    std::tuple<const ir::Graph*, std::map<int, nb::object>, std::map<int, std::string>>;

generation::Traced::Part part_from(const TracedPart& given) {
  const auto& [graph, held, names] = given;
  generation::Traced::Part part{graph, {}, names};
  for (const auto& [position, object] : held) part.held[position] = borrow_tensor(object);
  return part;
}

void save_generator(const std::filesystem::path& path, const TracedPart& step,
                    const std::optional<TracedPart>& encode, std::int64_t capacity,
                    const Tokens& stop, const Tokens& start) {
  const generation::Traced traced{part_from(step),
                                  encode ? std::optional(part_from(*encode)) : std::nullopt,
                                  capacity, stop, start};
  const WithoutGil unlocked;
  write_generator(path, traced);
}

Generation generate_from_arrays(const Generator& generator, const std::vector<nb::object>& arrays,
                                const GenerateOptions& options) {
  std::vector<Tensor> sources;
  sources.reserve(arrays.size());
  for (const nb::object& it : arrays)
    sources.push_back(import_array(it, false, "prompt " + std::to_string(sources.size())));
  const WithoutGil unlocked;
  Generation generation = generator.generate_from_features(sources, options);
  cuda::finish(device_of(sources));  // The caller may free its arrays at once.
  return generation;
}

Generator load_generator_with(const std::filesystem::path& path, const Mesh* mesh,
                              const OptionTexts& texts, nb::handle logger) {
  const Options options = options_from(texts, logger);
  const WithoutGil unlocked;
  return mesh != nullptr ? load_generator(path, *mesh, options) : load_generator(path, options);
}

}  // namespace

void bind_generator(nb::module_& module) {
  using Unlocked = nb::call_guard<WithoutGil>;
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<std::optional<std::int64_t>, std::optional<double>, std::optional<std::int64_t>,
                    std::optional<double>, std::optional<std::uint64_t>, std::optional<Tokens>,
                    std::optional<Tokens>>(),
           "max_new_tokens"_a = nb::none(), "temperature"_a = nb::none(), "top_k"_a = nb::none(),
           "top_p"_a = nb::none(), "seed"_a = nb::none(), "stop"_a = nb::none(),
           "start"_a = nb::none());
  nb::class_<Generation>(module, "Generation")
      .def(
          "next",
          [](Generation it) {  // A copy, since another thread may be using the same one.
            const Generation::Step* step = it.next();
            return step != nullptr ? std::optional(*step) : std::nullopt;
          },
          Unlocked());
  nb::class_<Conversation>(module, "Conversation")
      .def("generate", &Conversation::generate, Unlocked())
      .def("tokens", &Conversation::tokens, Unlocked());
  nb::class_<Generator>(module, "Generator")
      .def("generate", &Generator::generate, Unlocked())
      .def("generate_from_features", generate_from_arrays)
      .def("conversation", &Generator::conversation)
      .def("capacity", &Generator::capacity)
      .def("preload", &Generator::preload, Unlocked());
  module.def("load_generator", load_generator_with, "path"_a, "mesh"_a.none(), "options"_a,
             "logger"_a.none());
  module.def("save_generator", save_generator, "path"_a, "step"_a, "encode"_a.none(), "capacity"_a,
             "stop"_a, "start"_a);
}

}  // namespace tilestitch::python
