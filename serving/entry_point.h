#pragma once

#include <list>
#include <map>

#include "base/locks.h"
#include "compiler/ir/text.h"
#include "driver/frozen_weights.h"
#include "formats/safetensors.h"
#include "serving/signature.h"
#include "tilestitch/program.h"

namespace tilestitch {

/// One graph of a loaded program. It has a variant for each set of sizes that the cache has a plan
/// for. Any of them serves any sizes, and a call takes the nearest.
class EntryPoint {
 public:
  EntryPoint(ir::Entry entry, const Settings& settings, const formats::NamedTensors& weights,
             FrozenWeights& frozen);

  const std::string& name() const { return entry_.name; }
  const ir::Graph& graph() const { return entry_.graph; }
  const Signature& signature() const { return signature_; }
  const std::vector<Port>& inputs() const { return inputs_; }

  std::vector<Tensor> run(const std::vector<Tensor>& arguments, const State& state,
                          const std::vector<Tensor>& outputs) const;
  /// With memory from that host.
  std::vector<Tensor> run(const std::vector<Tensor>& arguments, const State& state,
                          const std::vector<Tensor>& outputs, Host& host) const;
  void preload() const;

 private:
  struct Variant {
    Variant(Bindings sizes, std::optional<PlanCache::Stored> plan)
        : sizes(std::move(sizes)), plan(std::move(plan)) {}

    Bindings sizes;
    std::optional<PlanCache::Stored> plan;  ///< Until it is loaded.
    InterruptibleMutex loading;
    std::atomic<bool> is_loaded{false};
    std::unique_ptr<CompiledGraph> compiled;
    std::unique_ptr<BoundInputs> weights;
  };

  std::list<Variant>& variants() const;
  Variant& nearest_to(const Bindings& symbols) const;
  const Variant& loaded(Variant& variant) const;
  void expect_fit(const std::vector<Tensor>& outputs, const Bindings& symbols) const;

  ir::Entry entry_;
  Signature signature_;
  std::vector<Port> inputs_;
  const Settings& settings_;
  FrozenWeights& frozen_;
  std::vector<Tensor> weights_;  ///< By input, with placeholders for the others.

  mutable InterruptibleMutex listing_;
  mutable std::atomic<bool> is_listed_{false};
  mutable std::list<Variant> variants_;
  mutable Mutex mutex_;
  mutable std::map<Bindings, Variant*> nearest_;  ///< For the sizes of recent calls.
};

}  // namespace tilestitch
