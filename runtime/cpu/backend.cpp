#include "runtime/backend.h"

#include <cstring>

#include "base/text.h"
#include "runtime/cpu/copy.h"
#include "runtime/cpu/linker.h"
#include "runtime/cpu/sequence.h"
#include "runtime/cpu/targets.h"
#include "runtime/memory.h"

namespace tilestitch {
namespace {

/// It does not follow the thread count, so that the result does not either.
std::int64_t parts_for_threads(std::int64_t results, std::int64_t terms, bool side_by_side) {
  constexpr std::int64_t kParts = 64;
  constexpr std::int64_t kShortestPart = 32;
  constexpr std::int64_t kEnoughTasks = 8;
  constexpr std::int64_t kResultsOfWideTask = 32;
  // A shorter one stays in the cache for all passes of a softmax, which parts would tear apart.
  constexpr std::int64_t kLongRow = 1 << 16;
  const bool has_enough = results >= kEnoughTasks * (side_by_side ? kResultsOfWideTask : 1);
  const std::int64_t fewest_terms = side_by_side ? kParts * kShortestPart : kLongRow;
  return has_enough || terms < fewest_terms ? 1 : kParts;
}

}  // namespace

constexpr Backend kCpu{
    .name = "host",
    .passes = {.packs_floats = true,
               .uses_winograd = true,
               .gathers_operands = true,
               .pads_in_place = true,
               .has_kernel_for_few_queries = true,
               .has_ruled_attention = true,
               .splits_products = true,
               .reduction_parts = parts_for_threads},
    .find_target = cpu::find_target,
    .adopt_target = cpu::adopt_target,
    .target_names = cpu::target_names,
    .features_for = [](const Settings&) { return std::vector<std::string>(); },
    .model_of = [](const Target&) { return host_cpu_name(); },
    .why_not_runnable =
        [](std::string_view name) {
          return fmt::format("this CPU cannot run the target '{}'", name);
        },
    .owns = is_host,
    .alignment = 1,
    .allocate = [](Device, std::int64_t bytes) { return allocate(bytes); },
    .fill = [](const Tensor& dense, std::int64_t bytes,
               unsigned char byte) { std::memset(dense.raw_data(), byte, bytes); },
    .copy = copy_on_host,
    .release_idle_memory = [](Device) {},  // The pool of arenas shrinks by itself.
    .for_any_caller = [](Device, const auto& make) { return make(); },
    .load = [](Device, const std::string& object, const auto&) { return link_kernel(object); },
    .run = cpu::run,
    .uses_threads = true,
    .has_library = [] { return false; },
    .collectives_ahead = 0};

}  // namespace tilestitch
