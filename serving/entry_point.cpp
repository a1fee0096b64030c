#include "serving/entry_point.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "runtime/backend.h"
#include "runtime/strided.h"
#include "serving/ports.h"

namespace tilestitch {

EntryPoint::EntryPoint(ir::Entry entry, const Settings& settings,
                       const formats::NamedTensors& weights, FrozenWeights& frozen)
    : entry_(std::move(entry)),
      signature_(entry_.graph),
      inputs_(input_ports(entry_.graph)),
      settings_(settings),
      frozen_(frozen) {
  for (const ir::Value& input : graph().inputs())
    weights_.push_back(role_of(input) == Role::weight ? weights.at(name_of(input)) : Tensor());
}

std::vector<Tensor> EntryPoint::run(const std::vector<Tensor>& arguments, const State& state,
                                    const std::vector<Tensor>& outputs) const {
  Host host;
  return run(arguments, state, outputs, host);
}

std::vector<Tensor> EntryPoint::run(const std::vector<Tensor>& arguments, const State& state,
                                    const std::vector<Tensor>& outputs, Host& host) const {
  Bindings symbols = signature_.bind(arguments);
  std::vector<Tensor> inputs =
      signature_.all_inputs(std::vector<Tensor>(weights_.size()), arguments, state);
  const std::set<int>& updated = graph().updated_inputs();
  if (const auto shared = find_overlap(inputs, {updated.begin(), updated.end()})) {
    fail("'{}' is updated in place, but overlaps itself or another input",
         name_of(graph().inputs()[*shared]));
  }
  std::vector<Tensor> destinations = outputs;
  if (!outputs.empty()) {
    expect_fit(outputs, symbols);
    if (const auto shared = find_overlap(outputs, all_axes(std::ssize(outputs)))) {
      fail("output {} overlaps itself or another", *shared);
    }
    // Kernels must not overwrite an input, so an output that overlaps one is copied to at the end.
    const AddressRanges read(inputs);
    for (Tensor& it : destinations) {
      if (read.count_meeting(AddressRange(it)) > 0) it = {};
    }
  }
  const Variant& variant = loaded(nearest_to(symbols));
  host.result_device = device_of(arguments);
  if (is_host(host.result_device)) host.result_device = device_of(outputs);
  if (!is_host(host.result_device) && host.result_device != variant.compiled->device()) {
    fail("a tensor is on {0}, but the program runs on {1}: load it with the target '{0}'",
         host.result_device, variant.compiled->device());
  }
  std::vector<Tensor> results = variant.compiled->run(std::move(inputs), *variant.weights, symbols,
                                                      host, settings_.threads, destinations);
  if (outputs.empty()) return results;
  expect_fit(outputs, symbols);  // Now with the sizes that depend on data.
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (results[i].raw_data() != outputs[i].raw_data()) copy_elements(results[i], outputs[i]);
  }
  return outputs;
}

void EntryPoint::preload() const {
  for (Variant& variant : variants()) loaded(variant).compiled->load_all();
}

std::list<EntryPoint::Variant>& EntryPoint::variants() const {
  if (is_listed_) return variants_;
  const std::scoped_lock lock(listing_);
  if (is_listed_) return variants_;
  std::map<Bindings, std::optional<PlanCache::Stored>> best;
  if (!graph().symbols.empty()) {
    for (const PlanCache::Stored& stored : PlanCache(graph(), settings_).usable()) {
      best.try_emplace(stored.metadata.sizes, stored);
    }
  }
  if (best.empty()) best.try_emplace(graph().symbols);
  const NoFork publishing;
  for (auto& [sizes, plan] : best) variants_.emplace_back(sizes, std::move(plan));
  is_listed_ = true;
  return variants_;
}

EntryPoint::Variant& EntryPoint::nearest_to(const Bindings& symbols) const {
  constexpr std::size_t kMostRemembered = 4096;
  if (variants().size() == 1) return variants_.front();
  const std::scoped_lock lock(mutex_);
  if (nearest_.size() == kMostRemembered) nearest_.clear();
  Variant*& nearest = nearest_[symbols];
  const auto distance = [&](const Variant& it) { return distance_between(it.sizes, symbols); };
  if (nearest == nullptr) nearest = &*std::ranges::min_element(variants_, {}, distance);
  return *nearest;
}

const EntryPoint::Variant& EntryPoint::loaded(Variant& variant) const {
  if (variant.is_loaded) return variant;
  const std::scoped_lock lock(variant.loading);
  if (variant.is_loaded) return variant;
  auto compiled = std::make_unique<CompiledGraph>(ir::with_typical(graph(), variant.sizes),
                                                  settings_, nullptr, variant.plan);
  auto weights = std::make_unique<BoundInputs>(
      compiled->bind(frozen_.placed_for(*compiled, weights_),
                     frozen_.prepared_for(*compiled, weights_, settings_.threads)));
  const NoFork publishing;
  variant.weights = std::move(weights);
  variant.compiled = std::move(compiled);
  variant.plan.reset();
  variant.is_loaded = true;
  return variant;
}

void EntryPoint::expect_fit(const std::vector<Tensor>& outputs, const Bindings& symbols) const {
  if (outputs.size() != graph().outputs.size()) {
    fail("the program has {} output(s), but got {}", graph().outputs.size(), outputs.size());
  }
  Sym::Replacements known(symbols.begin(), symbols.end());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const ir::Type type{graph().outputs[i].dtype(), substitute(graph().outputs[i].shape(), known)};
    const auto fits = [](const Sym& size, std::int64_t given) {
      return !size.is_constant() || size == given;
    };
    const bool has_memory =
        outputs[i].raw_data() != nullptr || std::ranges::count(outputs[i].shape(), 0) > 0;
    if (!has_memory) fail("output {} has no memory", i);
    if (outputs[i].dtype() != type.dtype ||
        !std::ranges::equal(type.shape, outputs[i].shape(), fits)) {
      fail("output {} is {}, but must be {}", i, describe(outputs[i]), type);
    }
  }
}

}  // namespace tilestitch
