#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <span>

#include "base/hash.h"
#include "base/number.h"
#include "compiler/passes/passes.h"
#include "driver/compiled_graph.h"
#include "driver/frozen_weights.h"
#include "frontends/cpp/recompile_monitor.h"
#include "python/bindings/bindings.h"
#include "python/bindings/gil.h"
#include "python/bindings/tensors.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/strided.h"
#include "runtime/target.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilestitch::python {
namespace {

using ObjectList = nb::typed<nb::list, nb::any>;

/// Makes tensors: a function of a shape, strides and a dtype, and the dtypes in the order of ours.
struct Allocator {
  nb::object function;
  nb::list dtypes;
  /// If the caller's tensors are on a GPU: its number, and the same function for it.
  int gpu = -1;
  nb::object gpu_function;

  Device device() const { return gpu < 0 ? Device() : Device::cuda(gpu); }
};

void* as_stream(std::uintptr_t handle) { return std::bit_cast<void*>(handle); }

nb::tuple as_tuple(const Sizes& sizes) { return nb::tuple(nb::cast(sizes)); }

/// Forwards to a Python object with the methods call() and profile().
class PythonHost : public Host {
 public:
  PythonHost(const Allocator& allocator, nb::handle delegate, bool is_profiled)
      : allocator_(allocator), delegate_(delegate), is_profiled_(is_profiled) {
    result_device = allocator.device();
  }

  Tensor allocate(DType dtype, const Sizes& shape, const Sizes& strides, Device device) override {
    if (device.is_cuda() && device != result_device)
      return Host::allocate(dtype, shape, strides, device);
    const WithGil gil;
    const nb::object& function = device.is_cuda() ? allocator_.gpu_function : allocator_.function;
    return hold_tensor(
        function(as_tuple(shape), as_tuple(strides), allocator_.dtypes[static_cast<int>(dtype)]));
  }

  /// The delegate marks each result as opaque or not.
  std::vector<Tensor> call(std::int64_t callee, const std::vector<Tensor>& operands,
                           const Bindings& /*symbols*/) override {
    const WithGil gil;
    std::vector<Tensor> results;
    for (const nb::handle result : delegate_.attr("call")(callee, objects_of(operands))) {
      results.push_back(hold_tensor(result[0], nb::cast<bool>(result[1])));
    }
    return results;
  }

  void run_subgraph(const std::string& label, const std::function<void()>& launches) override {
    if (!is_profiled_) return launches();
    const WithGil gil;
    delegate_.attr("profile")(label, nb::cpp_function([&] {
                                const WithoutGil unlocked;
                                launches();
                              }));
  }

  static ObjectList objects_of(const std::vector<Tensor>& tensors) {
    ObjectList objects;
    for (const Tensor& tensor : tensors) objects.append(object_of(tensor));
    return objects;
  }

 private:
  const Allocator& allocator_;
  nb::handle delegate_;
  bool is_profiled_;
};

/// Frozen weights, and what was folded and packed from them. Python knows when they still hold.
struct Prepared {
  std::optional<BoundInputs> bound;
};

std::vector<Tensor> borrow_all(const ObjectList& objects) {
  std::vector<Tensor> tensors;
  tensors.reserve(objects.size());
  for (const nb::handle object : objects) tensors.push_back(borrow_tensor(object));
  return tensors;
}

ObjectList run(const CompiledGraph& program, const ObjectList& inputs, const Prepared& prepared,
               Bindings symbols, const Allocator& allocator, nb::handle delegate, int threads,
               bool is_profiled, std::uintptr_t stream) {
  const UseStream on_stream(program.device(), as_stream(stream));
  const auto& bound = prepared.bound;
  std::vector<Tensor> tensors(inputs.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!bound || bound->address_at(i) == nullptr) tensors[i] = borrow_tensor(inputs[i]);
  }
  PythonHost host(allocator, delegate, is_profiled);
  {
    const WithoutGil unlocked;
    tensors = bound
                  ? program.run(std::move(tensors), *bound, symbols, host, threads)
                  : program.run(std::move(tensors), std::vector<Tensor>(), symbols, host, threads);
  }
  return PythonHost::objects_of(tensors);
}

/// The positions of the inputs that are frozen.
std::vector<int> weights_of(const CompiledGraph& program) {
  std::vector<int> positions;
  for (const CompiledGraph::Preparation& it : program.preparations())
    positions.insert(positions.end(), it.weights.begin(), it.weights.end());
  return positions;
}

Prepared prepared_for(FrozenWeights& cache, const CompiledGraph& program, const ObjectList& inputs,
                      const FrozenWeights::Versions& versions, int threads, std::uintptr_t stream) {
  const UseStream on_stream(program.device(), as_stream(stream));
  std::vector<Tensor> weights(inputs.size());
  for (const int position : weights_of(program))
    weights.at(position) = borrow_tensor(inputs[position]);
  const WithoutGil unlocked;
  return {program.bind(weights, cache.prepared_for(program, weights, threads, versions))};
}

/// The tensors' addresses, and what tells of a change in one: its identity, its version, and its
/// first, middle and last element if it is on the host. A GPU would have to be waited for.
nb::tuple addresses_and_signs(const ObjectList& objects) {
  static const nb::handle version = PyUnicode_InternFromString("_version");
  Sizes addresses;
  Sizes counters;
  std::vector<std::string_view> elements;
  for (const nb::handle object : objects) {
    const nb::dlpack::dltensor array = describe_array(object);
    const char* const first = static_cast<const char*>(array.data) + array.byte_offset;
    addresses.push_back(std::bit_cast<std::int64_t>(first));
    counters.push_back(std::bit_cast<std::int64_t>(object.ptr()));
    counters.push_back(nb::cast<std::int64_t>(object.attr(version)));
    const std::span shape(array.shape, array.ndim);
    if (std::ranges::count(shape, 0) > 0 || array.device.device_type == nb::device::cuda::value)
      continue;
    const std::size_t size = array.dtype.bits / 8;
    for (const std::int64_t halves : {0, 1, 2}) {
      std::int64_t offset = 0;
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        offset += (shape[axis] - 1) * halves / 2 * array.strides[axis];
      elements.emplace_back(first + offset * static_cast<std::int64_t>(size), size);
      __builtin_prefetch(elements.back().data());  // Frozen weights are in no cache.
    }
  }
  std::string signs(reinterpret_cast<const char*>(counters.data()),
                    std::span(counters).size_bytes());
  for (const std::string_view element : elements) signs += element;
  return nb::make_tuple(as_tuple(addresses), nb::bytes(signs.data(), signs.size()));
}

/// A hash of each tensor's memory, from its first element to its last. They are on the host.
nb::bytes digest_memory(const ObjectList& objects) {
  std::string hashes;
  for (const Tensor& tensor : borrow_all(objects)) {
    Sizes last = tensor.shape();
    for (std::int64_t& it : last) --it;
    const std::int64_t count = tensor.numel() == 0 ? 0 : offset_of(last, tensor.strides()) + 1;
    const Digest hash = digest({{static_cast<const char*>(tensor.raw_data()),
                                 static_cast<std::size_t>(count * bytes_of(tensor.dtype()))}});
    hashes.append(hash.bytes.begin(), hash.bytes.end());
  }
  return nb::bytes(hashes.data(), hashes.size());
}

void bind_report(nb::module_& module) {
  nb::class_<Report::Kernel>(module, "KernelReport")
      .def_ro("summary", &Report::Kernel::summary)
      .def_ro("config", &Report::Kernel::config)
      .def_ro("configs_measured", &Report::Kernel::configs_measured)
      .def_ro("launches", &Report::Kernel::launches)
      .def_ro("source", &Report::Kernel::source)
      .def_ro("origins", &Report::Kernel::origins);
  nb::class_<Report::Subgraph>(module, "SubgraphReport")
      .def_ro("label", &Report::Subgraph::label)
      .def_ro("launches", &Report::Subgraph::launches);
  nb::class_<ir::Break>(module, "BreakReport")
      .def_ro("op", &ir::Break::op)
      .def_ro("reason", &ir::Break::reason)
      .def_ro("origin", &ir::Break::origin);
  nb::class_<sharding::Message>(module, "CollectiveReport")
      .def_prop_ro("kind", [](const sharding::Message& it) { return to_string(it.kind); })
      .def_ro("mesh_axis", &sharding::Message::mesh_axis)
      .def_ro("bytes", &sharding::Message::bytes)
      .def_ro("causes", &sharding::Message::causes);
  nb::class_<Report>(module, "Report")
      .def_ro("kernels", &Report::kernels)
      .def_ro("subgraphs", &Report::subgraphs)
      .def_ro("breaks", &Report::breaks)
      .def_ro("collectives", &Report::collectives)
      .def_prop_ro("padding", [](const Report& it) { return to_string(it.padding); })
      .def("__str__", [](const Report& report) { return to_string(report); });
}

}  // namespace

Options options_from(const OptionTexts& texts) {
  Options options;
  for (const auto& [name, text] : texts) set_option(options, name, text.native());
  return options;
}

void bind_program(nb::module_& module) {
  bind_report(module);
  nb::class_<Settings>(module, "Settings")
      .def(nb::new_([](const OptionTexts& texts) { return resolve(options_from(texts)); }))
      .def_ro("freeze", &Settings::freeze)
      .def_ro("skip_padding", &Settings::skip_padding)
      .def_prop_ro("allows_fallback",
                   [](const Settings& it) { return it.fallback == Policy::allow; })
      .def("for_gpu", [](const Settings& it, int gpu) { return for_device(it, Device::cuda(gpu)); })
      .def_ro("min_ops", &Settings::min_ops)
      .def_ro("timeout", &Settings::timeout)
      .def_ro("threads", &Settings::threads);
  nb::class_<Allocator>(module, "Allocator")
      .def(nb::init<nb::object, ObjectList, int, nb::object>());
  nb::class_<DiskCache>(module, "DiskCache")
      .def(nb::init<const Settings&>())
      .def("read_import",
           [](const DiskCache& cache, const std::string& key) {
             const auto found = cache.read(digest({key}), EntryKind::import);
             return found ? std::optional(std::string(found->view)) : std::nullopt;
           })
      .def("write_import",
           [](const DiskCache& cache, const std::string& key, const std::string& text) {
             cache.write(digest({key}), EntryKind::import, text);
           });
  nb::class_<Prepared>(module, "Prepared").def(nb::init<>());
  nb::class_<FrozenWeights>(module, "FrozenWeights")
      .def(nb::init<>())
      .def("prepared_for", prepared_for)
      .def("forget", &FrozenWeights::forget, nb::call_guard<WithoutGil>());
  nb::class_<CompiledGraph>(module, "Program")
      .def(
          "__init__",
          [](CompiledGraph* self, const ir::Graph& graph, Settings settings, int threads,
             const Dumper& dumper) {
            settings.threads = threads;
            const WithoutGil unlocked;
            new (self) CompiledGraph(ir::check_measured_sizes(graph), settings, dumper);
          },
          "graph"_a, "settings"_a, "threads"_a, "dumper"_a.none())
      .def_prop_ro("weights", weights_of)
      .def("report", &CompiledGraph::report, nb::call_guard<WithoutGil>())
      .def("run", run);
  nb::class_<RecompileMonitor>(module, "RecompileMonitor")
      .def(nb::init<std::string>())
      .def("note", &RecompileMonitor::note);
  module.attr("MOST_VERSIONS") = kMostVersions;
  module.def("borrow_through", borrow_through);
  module.def("addresses_and_signs", addresses_and_signs);
  module.def("digest_memory", digest_memory);
  module.def("any_overlap", [](const ObjectList& objects, const Sizes& positions) {
    return any_overlap(borrow_all(objects), positions);
  });
}

}  // namespace tilestitch::python
