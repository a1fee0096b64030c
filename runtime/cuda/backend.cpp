#include "runtime/backend.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "runtime/cuda/copy.h"
#include "runtime/cuda/cublaslt.h"
#include "runtime/cuda/module.h"
#include "runtime/cuda/sequence.h"
#include "runtime/cuda/targets.h"

namespace tilestitch {
namespace {

std::int64_t parts_for_blocks(std::int64_t results, std::int64_t terms, bool side_by_side) {
  constexpr std::int64_t kEnoughBlocks = 1024;
  constexpr std::int64_t kFewestTermsOfBlock = 4096;
  constexpr std::int64_t kResultsOfWarp = 32;
  constexpr std::int64_t kFewestParts = 8;  // Fewer do not pay for the second launch.
  const std::int64_t together = side_by_side ? std::min(results, kResultsOfWarp) : 1;
  const std::int64_t parts =
      std::min(kEnoughBlocks * together / results, terms * together / kFewestTermsOfBlock);
  return parts < kFewestParts ? 1 : static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(parts));
}

std::optional<Target> adopt_gpu(const Target& theirs) {
  if (theirs.triple != cuda::kTriple) return std::nullopt;
  return cuda::typical_gpu(theirs.cpu, theirs.features);
}

std::vector<std::string> gpu_features_for(const Settings& settings) {
  std::vector<std::string> features;
  if (settings.deterministic) features.emplace_back("+deterministic");
  if (settings.tf32) features.emplace_back("+tf32");
  return features;
}

std::string gpu_model_of(const Target& target) {
  std::string name = target.runs_here ? cuda::describe(target.device).name : target.cpu;
  std::ranges::replace(name, ' ', '-');
  return name;
}

std::string why_no_gpu_runs(std::string_view name) {
  return fmt::format("no GPU here can run the target '{}': the first is an sm_{}", name,
                     cuda::describe(Device::cuda()).architecture);
}

void fill_on_gpu(const Tensor& dense, std::int64_t bytes, unsigned char byte) {
  const cuda::Queue queue(dense.device());
  cuda::driver::memset_async(dense.raw_data(), byte, bytes, queue.stream());
}

}  // namespace

constexpr Backend kCuda{
    .name = "cuda",
    .passes = {.narrows_any_attention = true,
               .has_ruled_attention = true,
               .tensor_core_head_bytes = 512,  // A wider one does not fit the registers.
               .splits_sorts = true,
               .reduction_parts = parts_for_blocks,
               .part_multiple = 8},  // The widest load of 16-bit floats stays aligned.
    .find_target = cuda::find_target,
    .adopt_target = adopt_gpu,
    .target_names = cuda::architecture_names,
    .features_for = gpu_features_for,
    .model_of = gpu_model_of,
    .why_not_runnable = why_no_gpu_runs,
    .target_on = cuda::target_on,
    .owns = [](Device device) { return device.is_cuda(); },
    .alignment = cuda::kAlignment,
    .allocate = cuda::allocate,
    .fill = fill_on_gpu,
    .copy = cuda::copy,
    .release_idle_memory = cuda::release_idle_memory,
    .for_any_caller = cuda::for_any_stream,
    .load = [](Device device, const std::string& cubin,
               const auto& division) { return cuda::load_module(device, cubin, division.on_gpu); },
    .run = cuda::run,
    .uses_threads = false,
    .has_library = cuda::has_cublaslt,
    .collectives_ahead = 4};

}  // namespace tilestitch
