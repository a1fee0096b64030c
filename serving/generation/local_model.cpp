#include "runtime/backend.h"
#include "serving/generation/caches.h"
#include "serving/generation/model.h"
#include "serving/generation/steady_host.h"
#include "serving/loaded_program.h"

namespace tilestitch {
namespace generation {
namespace {

/// A token takes less time on a GPU than launching its kernels one by one would.
Settings replaying_defaults() {
  Settings defaults;
  defaults.cuda_graphs = true;
  return defaults;
}

/// Like a loaded program, but it reads each entry point at its first use.
class LocalModel : public Model {
 public:
  LocalModel(const std::filesystem::path& path, const Options& options)
      : settings_(detail::settings_for_loading(options, replaying_defaults())),
        device_(runnable_target(settings_.target).device),
        file_(path, settings_.precision),
        weights_(file_.weights()),
        frozen_(settings_) {}

  const Description& description() const override { return file_.description(); }
  std::unique_ptr<Caches> new_caches(std::int64_t rows) const override;

  void preload() const override {
    for (const Entry it : description().entries()) entry_point(it).preload();
  }

  const EntryPoint& entry_point(Entry entry) const {
    Slot& slot = slots_.at(static_cast<std::size_t>(entry));
    if (slot.is_read) return *slot.entry_point;
    const std::scoped_lock lock(reading_);
    if (slot.is_read) return *slot.entry_point;
    ir::Entry read = file_.take(entry);
    for (const ir::Value& it : read.graph.inputs()) expect_loaded(it);
    slot.entry_point = std::make_unique<EntryPoint>(std::move(read), settings_, weights_, frozen_);
    slot.is_read = true;
    return *slot.entry_point;
  }

 private:
  struct Slot {
    std::atomic<bool> is_read{false};
    std::unique_ptr<EntryPoint> entry_point;
  };

  void expect_loaded(ir::Value input) const {
    if (role_of(input) != Role::weight) return;
    const auto found = weights_.find(name_of(input));
    if (found == weights_.end() ||
        input.type() != ir::Type{found->second.dtype(), to_shape(found->second.shape())})
      fail("the generator's entry points disagree on the weight '{}'", name_of(input));
  }

  Settings settings_;
  Device device_;
  mutable GeneratorFile file_;
  formats::NamedTensors weights_;
  mutable FrozenWeights frozen_;
  mutable InterruptibleMutex reading_;
  mutable std::array<Slot, kEntryNames.size()> slots_;
};

class LocalCaches : public Caches {
 public:
  LocalCaches(const LocalModel& model, std::int64_t rows, Device device)
      : model_(model), device_(device) {
    for (Description::Cache it : model.description().caches) {
      it.shape[0] = rows;
      tensors_.push_back(untouched_zeros(it.shape, it.dtype, device));
    }
  }

  void run(Entry entry, std::span<const Tensor> leading, Rows rows,
           const std::vector<Tensor>& logits) override {
    const auto view_of = [&](std::size_t i) {
      return rows_of(tensors_[i], rows.first, rows.count);
    };
    Host plain;
    const bool repeats =
        !is_host(device_) && (entry == Entry::decode || entry == Entry::decode_batch);
    if (repeats && std::exchange(steady_rows_, rows.count) != rows.count) steady_ = {};
    model_.entry_point(entry).run(
        arguments_.of(model_.description(), entry, leading, rows, view_of), {}, logits,
        repeats ? steady_ : plain);
  }

 private:
  const LocalModel& model_;
  Device device_;
  SteadyHost steady_;  ///< For the steps of decoding, while they have this many rows:
  std::int64_t steady_rows_ = 0;
  std::vector<Tensor> tensors_;
  Arguments<Tensor> arguments_;
};

std::unique_ptr<Caches> LocalModel::new_caches(std::int64_t rows) const {
  return std::make_unique<LocalCaches>(*this, rows, device_);
}

}  // namespace
}  // namespace generation

Generator load_generator(const std::filesystem::path& path, const Options& options) {
  return generation::Model::as_generator(std::make_shared<generation::LocalModel>(path, options));
}

}  // namespace tilestitch
