#include "runtime/cpu/affinity.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <string>
#include <vector>

namespace tilestitch {
namespace {

/// The program itself has an empty name.
std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  return paths;
}

/// None unless the library is an OpenMP runtime that binds its threads, or depends on one.
std::vector<cpu_set_t> places_of(void* library) {
  const auto binding = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_proc_bind"));
  const auto count = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  const auto size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
  if (binding == nullptr || count == nullptr || size == nullptr || list == nullptr) return {};
  std::vector<cpu_set_t> places(binding() != 0 ? count() : 0);
  for (int place = 0; place < std::ssize(places); ++place) {
    std::vector<int> cpus(size(place));
    list(place, cpus.data());
    for (const int cpu : cpus) CPU_SET(cpu, &places[place]);
  }
  return places;
}

std::optional<cpu_set_t> find_unbound_mask() {
  cpu_set_t bound{};
  if (sched_getaffinity(getpid(), sizeof bound, &bound) != 0) return std::nullopt;
  if (CPU_COUNT(&bound) >= sysconf(_SC_NPROCESSORS_ONLN)) return std::nullopt;
  // Wheels bring runtimes of their own under other names, so every library is asked.
  for (const std::string& path : loaded_libraries()) {
    void* library = dlopen(path.empty() ? nullptr : path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    const std::vector<cpu_set_t> places = places_of(library);
    dlclose(library);
    // Any other mask is the application's own choice.
    if (places.empty() || !CPU_EQUAL(places.data(), &bound)) continue;
    cpu_set_t all{};
    for (const cpu_set_t& place : places) CPU_OR(&all, &all, &place);
    if (!CPU_EQUAL(&all, &bound)) return all;
  }
  return std::nullopt;
}

const std::optional<cpu_set_t>& unbound_mask() {
  static const std::optional<cpu_set_t> mask = find_unbound_mask();
  return mask;
}

}  // namespace

std::optional<int> cpus_behind_openmp_binding() {
  const auto& mask = unbound_mask();
  return mask ? std::optional(CPU_COUNT(&*mask)) : std::nullopt;
}

void undo_openmp_binding() {
  if (const auto& mask = unbound_mask()) sched_setaffinity(0, sizeof *mask, &*mask);
}

}  // namespace tilestitch
