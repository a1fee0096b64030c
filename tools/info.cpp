#include <dlfcn.h>
#include <link.h>

#include "base/text.h"
#include "codegen/cpu/clang.h"
#include "codegen/cuda/nvrtc.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/cache/trust.h"
#include "runtime/comm/mpi.h"
#include "runtime/comm/nccl.h"
#include "runtime/cpu/threads.h"
#include "runtime/cuda/cublaslt.h"
#include "runtime/engine.h"
#include "tools/commands.h"

namespace tilestitch::tools {
namespace {

void show(std::string_view what, std::string_view text) { fmt::print("{:<12} {}\n", what, text); }

/// A wheel has its own copy, under another name.
std::string place_of_tbb() {
  std::string place = "not found";
  const auto look = [](dl_phdr_info* it, std::size_t /*size*/, void* found) {
    if (!std::filesystem::path(it->dlpi_name).filename().string().starts_with("libtbb")) return 0;
    *static_cast<std::string*>(found) = it->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(look, &place);
  return place;
}

std::string place_of(void* library) {
  link_map* loaded = nullptr;
  const bool is_found =
      library != nullptr && dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0;
  return is_found ? loaded->l_name : "not found";
}

std::string gpus() {
  Words names;
  for (int index = 0; index < cuda_device_count(); ++index) {
    const cuda::Gpu gpu = cuda::describe(Device::cuda(index));
    names.push_back(fmt::format("{} (sm_{})", gpu.name, gpu.architecture));
  }
  return names.empty() ? "none" : join(names);
}

}  // namespace

void info(const Options& options) {
  const Target host = find_target("host");
  const Engine* const bf16 = faster_than_f32(host, DType::bf16);
  const Engine* const int8 = int8_engine(host);
  Words runnable = target_names();
  std::erase_if(runnable, [](const std::string& it) { return !find_target(it).runs_here; });
  show("tilestitch", TILESTITCH_VERSION);
  show("CPU",
       fmt::format("{}, {} thread(s), {}-bit vectors{}{}", host.cpu, usable_threads(0),
                   8 * host.vector_bytes, bf16 ? fmt::format(", bf16 by {}", bf16->name) : "",
                   int8 ? fmt::format(", int8 by {}", int8->name) : ""));
  show("CPU caches", fmt::format("L1 {} KiB, L2 {} KiB, L3 {} KiB", host.l1_bytes >> 10,
                                 host.l2_bytes >> 10, host.l3_bytes >> 10));
  show("targets", "host, " + join(runnable));
  show("GPU", gpus());
  show("compiler", codegen::cpu::clang_version());
  show("oneTBB", place_of_tbb());
  show("CUDA driver", place_of(cuda::driver::library().handle()));
  show("NVRTC", place_of(codegen::cuda::nvrtc_library()));
  show("cuBLASLt", place_of(cuda::cublaslt_library()));
  show("NCCL", place_of(nccl::handle()));
  show("MPI", place_of(mpi::library()));

  const Settings settings = resolve(options);
  const auto state_of = [](const std::string& path) {
    if (const auto reason = reason_to_distrust(path)) return fmt::format("{} ({})", path, *reason);
    return std::filesystem::is_directory(path) ? fmt::format("{} ({})", path, cache_totals(path))
                                               : path;
  };
  show("cache", state_of(settings.cache_dir));
  show("cache size",
       settings.cache_size == 0 ? "no limit" : fmt::format("at most {} MiB", settings.cache_size));
  for (const std::string& layer : layers_of(settings)) show("cache layer", state_of(layer));
}

}  // namespace tilestitch::tools
