#include "driver/packed_files.h"

#include "base/number.h"
#include "base/text.h"
#include "driver/source_digest.h"
#include "formats/stored_tensor.h"
#include "runtime/memory.h"
#include "runtime/strided.h"

namespace tilestitch {
namespace {

constexpr std::int64_t kFewestBytes = 1 << 16;

/// Where each result starts in the file, and then where the last one ends.
Sizes offsets_of(const Plan& plan) {
  Sizes offsets{0};
  for (const int output : plan.outputs) {
    const Plan::Buffer& it = plan.buffers[output];
    const std::int64_t bytes = element_count(it.shape).constant() * bytes_of(it.dtype);
    offsets.push_back(offsets.back() + round_up(bytes, kAlignment));
  }
  return offsets;
}

/// It covers every byte of the weights: a file's name and date could go with other numbers.
Digest key_of(const Packing& packing) {
  const auto content = [](const Tensor& it) {
    return digest({formats::bytes_of_elements(it).view});
  };
  return digest(
      {source_digest(), to_string(packing.preparation.recipe), join(packing.weights, "", content)});
}

std::vector<Tensor> results_in(const Bytes& file, const Plan& plan) {
  const Sizes offsets = offsets_of(plan);
  std::vector<Tensor> results;
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    const Plan::Buffer& it = plan.buffers[plan.outputs[i]];
    results.push_back(
        formats::tensor_over(file.part(offsets[i]), it.dtype, evaluate(it.shape, {})));
  }
  return results;
}

void try_to_map(const Packing& packing, const Digest& key, const DiskCache& cache) {
  const auto file = cache.read(key, EntryKind::weights);
  if (!file) return;
  packing.results = results_in(*file, packing.preparation.executable->plan());
  for (const Tensor& it : packing.weights) release_pages(formats::bytes_of_elements(it));
}

void pack_and_map(const Packing& packing, const Digest& key, const DiskCache& cache) {
  const Claim claim = cache.claim(key);
  try_to_map(packing, key, cache);
  if (!packing.results.empty()) return;
  const Plan& plan = packing.preparation.executable->plan();
  const auto bytes = static_cast<std::size_t>(offsets_of(plan).back());
  const Arena arena(static_cast<std::int64_t>(bytes));  // Its pages have been touched before.
  const Bytes content{{arena.data(), bytes}, nullptr};
  const std::vector<Tensor> homes = results_in(content, plan);
  const std::vector<Tensor> results = packing.preparation.run(packing.weights, 1, homes);
  const Sizes offsets = offsets_of(plan);
  for (std::size_t i = 0; i < homes.size(); ++i) {
    if (results[i].raw_data() != homes[i].raw_data()) copy_elements(results[i], homes[i]);
    const std::int64_t end = offsets[i] + homes[i].numel() * bytes_of(homes[i].dtype());
    std::fill(arena.data() + end, arena.data() + offsets[i + 1], 0);
  }
  if (cache.write(key, EntryKind::weights, content.view)) try_to_map(packing, key, cache);
}

}  // namespace

void map_packed_files(const std::vector<Packing>& packings, const DiskCache& cache, int threads) {
  std::vector<const Packing*> large;
  std::int64_t total = 0;
  for (const Packing& packing : packings) {
    const std::int64_t bytes = offsets_of(packing.preparation.executable->plan()).back();
    if (bytes < kFewestBytes) continue;
    large.push_back(&packing);
    total += bytes;
  }
  if (!cache.can_hold(total)) {
    return cache.warn(fmt::format(
        "{} MiB of packed weights are too many for cache_size, so each process packs its own",
        total >> 20));
  }
  std::vector<Digest> keys(large.size());
  parallel_for(static_cast<int>(large.size()), threads, [&](int i) {
    keys[i] = key_of(*large[i]);
    try_to_map(*large[i], keys[i], cache);
  });
  // Loading kernels takes a lock and threads of its own, so it cannot happen within the loop.
  for (const Packing* it : large) {
    if (it->results.empty()) it->preparation.executable->load_all();
  }
  parallel_for(static_cast<int>(large.size()), threads, [&](int i) {
    if (large[i]->results.empty()) pack_and_map(*large[i], keys[i], cache);
  });
}

}  // namespace tilestitch
