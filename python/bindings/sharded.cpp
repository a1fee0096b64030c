#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/check.h"
#include "compiler/passes/passes.h"
#include "distributed/named_placements.h"
#include "distributed/ranks.h"
#include "distributed/sharded_call.h"
#include "distributed/sharded_graph.h"
#include "python/bindings/bindings.h"
#include "python/bindings/gil.h"
#include "python/bindings/process_group.h"
#include "python/bindings/tensors.h"
#include "runtime/comm/shared_memory.h"
#include "runtime/cuda/gpu.h"
#include "serving/ports.h"

namespace nb = nanobind;
using namespace nb::literals;

// Placements cross as their text.
namespace tilestitch::python {
namespace {

using detail::Ranks;
using detail::ShardedCall;
using Objects = std::vector<nb::object>;
using Texts = std::vector<std::string>;
using Unlocked = nb::call_guard<WithoutGil>;

/// The caller knows nothing of our streams, and may free or read its arrays at once.
template <class Result>
Result when_finished(const Mesh& mesh, Result result) {
  for (const std::int64_t rank : mesh.local_ranks()) cuda::finish(mesh.device(rank));
  return result;
}

void bind_layouts(nb::module_& module) {
  module
      .def("local_block",
           [](const Sizes& shape, const Sizes& mesh, const std::string& placements,
              const Sizes& coordinate) {
             const Block block = local_block(shape, mesh, parse_placements(placements), coordinate);
             return std::pair(block.shape, block.offset);
           })
      .def("scale_layout",
           [](const Sizes& shape, const Sizes& strides, const Sizes& mesh,
              const std::string& placements, bool to_global) {
             const StridedShape it = (to_global ? global_from_local : local_from_global)(
                 {shape, strides}, mesh, parse_placements(placements));
             return std::pair(it.shape, it.strides);
           })
      .def("to_partition_spec",
           [](const std::string& placements, std::int64_t dims, const Sizes& mesh) {
             return to_partition_spec(parse_placements(placements), dims, mesh);
           })
      .def("to_placements", [](const PartitionSpec& spec,
                               const Sizes& mesh) { return to_string(to_placements(spec, mesh)); })
      .def("xla_sharding", xla_sharding);
}

/// Runs `set_up` without the GIL. If it fails, the other ranks do not wait for this one.
template <class SetUp>
void with_groups(const Sizes& shape, const Objects& engines, std::int64_t rank,
                 const SetUp& set_up) {
  Communicator communicator{{}, std::chrono::seconds(resolve({}).timeout)};
  for (std::size_t axis = 0; axis < engines.size(); ++axis)
    communicator.groups.push_back(process_group(engines[axis], shape.at(axis)));
  const WithoutGil unlocked;
  detail::Lockstep(rank, communicator.groups).run([&] { set_up(communicator); });
}

/// Waits for every rank of a mesh.
void meet(const Sizes& shape, const Objects& engines, std::int64_t rank) {
  with_groups(shape, engines, rank, [](const Communicator& communicator) {
    communicator.gather_all(Tensor::from({}, Sizes{0}), "that sets up a mesh");
    try {
      // A rank may have come and gone again.
      for (const auto& group : communicator.groups) group->expect_no_notice();
    } catch (const Error& error) {
      fail<CollectiveError>("setting up a mesh failed: {}", error.what());
    }
  });
}

Mesh mesh_of_groups(const Sizes& shape, const Texts& names, const Sizes& ranks,
                    std::optional<std::int64_t> position, const Objects& engines) {
  Ranks::Link link{position};
  const Sizes coordinate = coordinate_of(position.value_or(0), shape);
  with_groups(
      shape, engines, ranks.at(position.value_or(0)), [&](const Communicator& communicator) {
        for (const auto& group : communicator.groups) {
          link.groups.push_back(
              through_shared_memory(group, coordinate[link.groups.size()], communicator.timeout));
        }
      });
  const WithoutGil unlocked;
  return Ranks::mesh_of({shape, names, ranks}, std::move(link));
}

/// It is not in Python, where Ctrl-C could come before its first line.
void leave(const ShardedCall& call, nb::handle kind, nb::handle error, nb::handle /*traceback*/) {
  if (kind.is_none()) return;
  detail::Cause cause{"it was interrupted", true};
  if (nb::isinstance(error, PyExc_Exception)) {
    const nb::object lines = nb::module_::import_("traceback").attr("format_exception_only")(error);
    const nb::object text = nb::str("").attr("join")(lines).attr("strip")();
    cause = {nb::bytes(text.attr("encode")("utf-8", "replace")).c_str()};
  }
  const WithoutGil unlocked;
  call.leave(cause);
}

void bind_mesh(nb::module_& module) {
  nb::class_<Mesh>(module, "Mesh")
      .def(nb::init<Sizes, Texts, Sizes>())
      .def_static("from_mpi", &Mesh::from_mpi, Unlocked())
      .def_static("mpi_size", &Mesh::mpi_size, Unlocked())
      .def_static("of_groups", mesh_of_groups, "shape"_a, "names"_a, "ranks"_a, "position"_a.none(),
                  "groups"_a)
      .def("on_cuda", &Mesh::on_cuda, Unlocked())
      .def("device", [](const Mesh& it, std::int64_t rank) { return to_string(it.device(rank)); })
      .def("shape", &Mesh::shape)
      .def("names", &Mesh::names)
      .def("ranks", &Mesh::ranks)
      .def("local_ranks", &Mesh::local_ranks)
      .def("coordinate", &Mesh::coordinate)
      .def("are_threads", [](const Mesh& it) { return Ranks::of(it).are_threads(); })
      .def("sub", &Mesh::sub);
  module.def("meet", meet);
  nb::class_<ShardedCall>(module, "ShardedCall")
      .def(
          "__init__",
          [](ShardedCall* self, const Mesh& mesh, bool is_collective, std::optional<int> timeout) {
            using Kind = ShardedCall::Kind;
            new (self) ShardedCall(mesh, is_collective ? Kind::collective : Kind::local, timeout);
          },
          "mesh"_a, "is_collective"_a, "timeout"_a.none(), nb::keep_alive<1, 2>())
      .def("__enter__", [](const ShardedCall& /*call*/) {})
      .def("__exit__", leave, "kind"_a.none(), "error"_a.none(), "traceback"_a.none());
}

void bind_tensors(nb::module_& module) {
  nb::class_<ShardedTensor>(module, "ShardedTensor")
      .def_static(
          "from_local",
          [](const Objects& arrays, const Mesh& mesh, const std::string& placements,
             const std::optional<Sizes>& shape) {
            std::vector<Tensor> locals;
            for (const nb::object& it : arrays)
              locals.push_back(import_array(it, true, "a local tensor"));
            const WithoutGil unlocked;
            return ShardedTensor::from_local(locals, mesh, parse_placements(placements), shape);
          },
          "arrays"_a, "mesh"_a, "placements"_a, "shape"_a.none())
      .def("shape", &ShardedTensor::shape)
      .def("dtype", &ShardedTensor::dtype)
      .def("mesh", &ShardedTensor::mesh, nb::rv_policy::copy)
      .def("placements", [](const ShardedTensor& it) { return to_string(it.placements()); })
      .def(
          "local",
          [](const ShardedTensor& it, std::optional<std::int64_t> rank) {
            return export_array(it.local(rank));
          },
          "rank"_a.none())
      .def("full", [](const ShardedTensor& it, const OptionTexts& options) {
        const Tensor whole = [&] {
          const WithoutGil unlocked;
          return it.full(options_from(options));
        }();
        return export_array(whole);
      });
  module.def("distribute_tensor", [](nb::handle whole, const Mesh& mesh,
                                     const std::string& placements, const std::string& name) {
    const Tensor tensor = import_array(whole, false, name);
    const Placements parsed = parse_placements(placements);
    if (!parsed.empty()) resolve_placements(parsed, name, to_shape(tensor.shape()), mesh.shape());
    return when_finished(mesh, distribute_tensor(tensor, mesh, parsed));
  });
}

std::vector<AnyTensor> any_tensors(const Objects& objects,
                                   const std::vector<std::size_t>& written) {
  std::vector<AnyTensor> tensors;
  for (const nb::object& it : objects) {
    const bool is_written = std::ranges::count(written, tensors.size()) > 0;
    tensors.push_back(nb::isinstance<ShardedTensor>(it) ? AnyTensor(nb::cast<ShardedTensor>(it))
                      : it.is_none()
                          ? AnyTensor()
                          : import_array(it, is_written, fmt::format("input {}", tensors.size())));
  }
  return tensors;
}

void make_distribution(Distribution* self, const Texts& inputs, const Texts& outputs,
                       const std::vector<std::pair<std::string, std::string>>& named,
                       bool allow_partial) {
  new (self) Distribution{.allow_partial = allow_partial};
  for (const std::string& it : inputs) self->inputs.push_back(parse_placements(it));
  for (const std::string& it : outputs) self->outputs.push_back(parse_placements(it));
  for (const auto& [pattern, text] : named)
    self->named.emplace_back(pattern, parse_placements(text));
}

void make_graph(ShardedGraph* self, const ir::Graph& graph, const Mesh& mesh,
                const Distribution& distribution, const Settings& settings,
                const std::shared_ptr<FrozenWeights>& frozen) {
  new (self) ShardedGraph(ir::check_measured_sizes(graph), mesh,
                          request_for(graph, mesh.shape(), distribution), settings, frozen);
}

void bind_programs(nb::module_& module) {
  nb::class_<Distribution>(module, "Distribution").def("__init__", make_distribution);
  nb::class_<ShardedGraph>(module, "ShardedGraph")
      .def("__init__", make_graph, Unlocked())
      .def("report", &ShardedGraph::report, Unlocked())
      .def("run", [](ShardedGraph& graph, const Objects& inputs,
                     const std::vector<std::size_t>& written, const Bindings& symbols) {
        const std::vector<AnyTensor> tensors = any_tensors(inputs, written);
        const WithoutGil unlocked;
        return when_finished(graph.mesh(), graph.run(tensors, symbols));
      });
  nb::class_<ShardedProgram>(module, "ShardedProgram")
      .def("entry", &ShardedProgram::entry)
      .def("input_names", [](const ShardedProgram& it) { return names_of(it.inputs()); })
      .def("output_names", [](const ShardedProgram& it) { return names_of(it.outputs()); })
      .def("new_state", &ShardedProgram::new_state)
      .def("explain", &ShardedProgram::explain, Unlocked())
      .def("run",
           [](const ShardedProgram& program, const Objects& inputs, const ShardedState& state) {
             std::vector<std::size_t> written;
             const std::vector<Port> ports = program.inputs();
             for (std::size_t i = 0; i < ports.size(); ++i) {
               if (ports[i].is_written) written.push_back(i);
             }
             const std::vector<AnyTensor> tensors = any_tensors(inputs, written);
             const WithoutGil unlocked;
             return when_finished(program.mesh(), program.run(tensors, state));
           });
  module.def(
      "load_sharded",
      [](const std::filesystem::path& path, const Mesh& mesh, const Distribution& distribution,
         const OptionTexts& options) {
        return load(path, mesh, distribution, options_from(options));
      },
      Unlocked());
}

}  // namespace

void bind_sharded(nb::module_& module) {
  bind_layouts(module);
  bind_mesh(module);
  bind_tensors(module);
  bind_programs(module);
}

}  // namespace tilestitch::python
