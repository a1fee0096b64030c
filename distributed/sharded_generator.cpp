#include "distributed/ranks.h"
#include "distributed/sharded_call.h"
#include "distributed/shards.h"
#include "runtime/strided.h"
#include "serving/generation/caches.h"
#include "serving/generation/model.h"
#include "serving/loaded_program.h"
#include "tilestitch/spmd.h"

namespace tilestitch {
namespace generation {
namespace {

using detail::Ranks;

class ShardedCaches : public Caches {
 public:
  ShardedCaches(const ShardedProgram& program, const Description& description, std::int64_t rows)
      : program_(program), description_(description) {
    const Mesh& mesh = program.mesh();
    for (Description::Cache it : description.caches) {
      it.shape[0] = rows;
      std::int64_t zero = 0;
      const Tensor whole = Tensor::borrow(&zero, it.dtype, it.shape, Sizes(it.shape.size(), 0));
      std::vector<Tensor>& locals = locals_.emplace_back(views_for_ranks(whole, mesh, by_heads_));
      for (std::size_t i = 0; i < locals.size(); ++i)
        locals[i] = untouched_zeros(locals[i].shape(), it.dtype, Ranks::of(mesh).device_of(i));
    }
  }

  void run(Entry entry, std::span<const Tensor> leading, Rows rows,
           const std::vector<Tensor>& logits) override {
    const auto view_of = [&](std::size_t cache) {
      Description::Cache it = description_.caches[cache];
      it.shape[0] = rows.count;
      std::vector<Tensor> locals = locals_[cache];
      for (Tensor& local : locals) local = rows_of(local, rows.first, rows.count);
      return Ranks::tensor(program_.mesh(), it.shape, it.dtype, by_heads_, std::move(locals));
    };
    const std::vector<ShardedTensor> results =
        program_.entry(entry_name(entry))
            .run(arguments_.of(description_, entry, leading, rows, view_of));
    if (!logits.empty()) copy_elements(results.at(0).local(), logits[0]);
  }

 private:
  const ShardedProgram& program_;
  const Description& description_;
  Placements by_heads_ = Placements(program_.mesh().shape().size(), Shard{kHeadsAxis});
  std::vector<std::vector<Tensor>> locals_;  ///< By cache, and by rank of this process.
  Arguments<AnyTensor> arguments_;
};

class ShardedModel : public Model {
 public:
  ShardedModel(const std::filesystem::path& path, const Mesh& mesh, const Options& options)
      : settings_(detail::settings_for_loading(options)),
        description_(GeneratorFile(path, settings_.precision).description()),
        program_(load(path, mesh, {}, options)) {
    if (mesh.local_ranks().empty()) fail("this process is outside the mesh, so it gets no tokens");
  }

  const Description& description() const override { return description_; }

  std::unique_ptr<Caches> new_caches(std::int64_t rows) const override {
    return std::make_unique<ShardedCaches>(program_, description_, rows);
  }

  void preload() const override {
    for (const Entry it : description_.entries()) program_.entry(entry_name(it)).explain();
  }

  /// Their seeds may differ, and so may their rounding.
  void agree_on(const Tensor& tokens) const override {
    const Ranks& ranks = Ranks::of(program_.mesh());
    if (ranks.are_threads()) return;
    const detail::ShardedCall call(program_.mesh(), detail::ShardedCall::Kind::collective,
                                   settings_.timeout);
    call.run([&] {
      ranks.agree(fmt::format("chooses {} token(s)", tokens.numel()), settings_.timeout);
      copy_elements(ranks.gather({tokens}, settings_.timeout, "the tokens").front(), tokens);
    });
  }

 private:
  Settings settings_;
  Description description_;
  ShardedProgram program_;
};

}  // namespace
}  // namespace generation

Generator load_generator(const std::filesystem::path& path, const Mesh& mesh,
                         const Options& options) {
  return detail::ShardedCall(mesh, detail::ShardedCall::Kind::local).run([&] {
    return generation::Model::as_generator(
        std::make_shared<generation::ShardedModel>(path, mesh, options));
  });
}

}  // namespace tilestitch
