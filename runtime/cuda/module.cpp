#include "runtime/cuda/module.h"

#include "runtime/cuda/cublaslt.h"
#include "runtime/cuda/tensor_map.h"

namespace tilestitch::cuda {

LoadedKernel load_module(Device device, const std::string& cubin, const Work<Sym>& work) {
  const auto module = std::make_shared<Module>();
  if (work.grids.empty()) return {nullptr, module};
  const Queue queue(device);
  Handle handle = nullptr;
  driver::load_module(&handle, cubin.data());
  module->handle =
      until_idle(device, own(device, handle, [](Handle it) { driver::unload_module.attempt(it); }));
  for (std::size_t i = 0; i < work.grids.size(); ++i) {
    Handle& function = module->functions.emplace_back();
    driver::get_function(&function, handle, function_name(i).c_str());
    driver::set_function_attribute(function, driver::kDynamicSharedBytes,
                                   work.grids[i].shared_bytes);
  }
  return {nullptr, module};
}

void launch(Handle stream, Device device, const LoadedKernel& kernel,
            const Work<std::int64_t>& work, std::span<void* const> buffers,
            const std::vector<std::int64_t>& sizes, char* scratch, Faults faults) {
  std::size_t first = 0;
  if (!work.products.empty() && multiply(stream, device, work.products.front(), buffers, scratch))
    first = 1;  // That pass stands in for the library.
  thread_local std::vector<const void*> arguments;
  arguments.clear();
  for (void* const& buffer : buffers) arguments.push_back(static_cast<const void*>(&buffer));
  for (const std::int64_t& size : sizes) arguments.push_back(&size);
  arguments.insert(arguments.end(), {static_cast<const void*>(&scratch), &faults});
  thread_local std::vector<EncodedMap> maps;
  maps.clear();
  for (const auto& map : work.tensor_maps) maps.push_back(encode(map, buffers[map.buffer]));
  for (const EncodedMap& map : maps) arguments.push_back(&map);
  const auto& functions = static_cast<const Module*>(kernel.code.get())->functions;
  for (std::size_t i = first; i < functions.size(); ++i) {
    const auto& [blocks, threads, shared_bytes] = work.grids[i];
    if (blocks <= 0) continue;
    driver::launch_kernel(functions[i], blocks, 1, 1, threads, 1, 1, shared_bytes, stream,
                          const_cast<void**>(arguments.data()), nullptr);
  }
}

}  // namespace tilestitch::cuda
