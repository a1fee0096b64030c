#include "driver/archive.h"

#include <array>
#include <cstring>
#include <map>
#include <variant>

#include "base/limits.h"
#include "formats/stored_tensor.h"

namespace tilestitch {
namespace {

/// Each type has one function, which both writes and reads it. A structured binding stops the
/// build when a struct gains a field.
class Archive {
 public:
  /// Reads, or without `bytes` writes.
  Archive(const std::vector<Origin>& origins, std::optional<std::string_view> bytes)
      : origins_(origins), left_(bytes) {
    if (reads()) return;
    for (const Origin& it : origins) positions_.emplace(key_of(it), &it - origins.data());
  }

  template <class... Values>
  void operator()(Values&... values) {
    (transfer(values), ...);
  }

  std::string written;

 private:
  using OriginKey = std::array<std::string_view, 4>;

  static OriginKey key_of(const Origin& it) { return {it.op, it.name, it.scope, it.location}; }
  bool reads() const { return left_.has_value(); }

  void transfer_bytes(void* data, std::size_t count) {
    if (!reads()) return void(written.append(static_cast<const char*>(data), count));
    ensure(count <= left_->size(), "an archive ends early");
    if (count > 0) std::memcpy(data, left_->data(), count);
    left_->remove_prefix(count);
  }

  /// The number that is given when writing, and the one that is found when reading.
  template <class T>
  T exchanged(T number) {
    transfer(number);
    return number;
  }

  /// Each item takes a byte at least, so a damaged count cannot ask for much memory.
  std::size_t exchanged_count(std::size_t count) {
    transfer(count);
    ensure(!reads() || count <= left_->size(), "an archive ends early");
    return count;
  }

  void transfer(bool& flag) {
    const bool found = exchanged<std::uint8_t>(flag ? 1 : 0) != 0;
    if (reads()) flag = found;
  }

  template <class T>
    requires std::is_scalar_v<T> || std::is_same_v<T, Digest>
  void transfer(T& it) {
    transfer_bytes(&it, sizeof it);
  }

  void transfer(std::string& text) {
    text.resize(exchanged_count(text.size()));
    transfer_bytes(text.data(), text.size());
  }

  template <class T>
  void transfer(std::vector<T>& items) {
    items.resize(exchanged_count(items.size()));
    for (T& item : items) transfer(item);
  }

  void transfer(Bindings& sizes) {
    std::vector<std::pair<std::string, std::int64_t>> items(sizes.begin(), sizes.end());
    items.resize(exchanged_count(items.size()));
    for (auto& [name, size] : items) (*this)(name, size);
    if (reads()) sizes.insert(items.begin(), items.end());
  }

  void transfer(Sym& size) {
    const std::int64_t offset = exchanged(size.offset());
    std::vector<Term> terms = size.terms();
    transfer(terms);
    if (reads()) size = terms.empty() ? Sym(offset) : Sym(offset, std::move(terms));
  }

  void transfer(Term& term) { (*this)(term.coefficient, term.factors); }

  void transfer(AtomRef& atom) {
    Atom copy = reads() ? Atom{} : *atom;
    auto& [kind, name, left, right] = copy;
    ensure(++nesting_ <= limits::kAtoms.most, "an archive is nested too deeply");
    (*this)(kind, name, left, right);
    --nesting_;
    if (reads()) atom = std::make_shared<const Atom>(std::move(copy));
  }

  void transfer(Tensor& data) {
    if (!exchanged(data.raw_data() != nullptr)) return;
    const DType dtype = exchanged(data.dtype());
    const Sizes shape = exchanged(data.shape());
    if (reads()) {
      const auto bytes = dtype <= DType::f64 ? formats::bytes_for(shape, dtype) : std::nullopt;
      ensure(bytes && *bytes <= std::ssize(*left_), "an archive ends within a constant");
      data = Tensor::empty(shape, dtype);
    }
    transfer_bytes(data.raw_data(), data.numel() * size_of(dtype));
  }

  void transfer(Origin& origin) {
    const auto found = positions_.find(key_of(origin));
    const auto position = exchanged<std::int64_t>(found != positions_.end() ? found->second : -1);
    ensure(position >= 0 && position < std::ssize(origins_), "a pass has made up an origin");
    if (reads()) origin = origins_[position];
  }

  void transfer(Plan::Buffer& buffer) {
    auto& [storage, dtype, shape, strides, opaque, data] = buffer;
    (*this)(storage, dtype, shape, strides, opaque, data);
  }

  void transfer(Plan::Launch& launch) {
    auto& [kernel, buffers, sizes, suspects, joins_previous, streamed] = launch;
    (*this)(kernel, buffers, sizes, suspects, joins_previous, streamed);
  }

  void transfer(Plan::Subgraph& subgraph) { (*this)(subgraph.label, subgraph.launches); }
  void transfer(Plan::Update& update) { (*this)(update.input, update.source); }

  void transfer(Plan::Action& action) {
    auto& [kind, text, operands, results, callee, bodies, binds, suspects, exchange] = action;
    auto& [collective, combiner, mesh_axis] = exchange;
    (*this)(kind, text, operands, results, callee, bodies, binds, suspects);
    (*this)(collective, combiner, mesh_axis);
  }

  void transfer(Plan::Step& step) {
    if (exchanged(step.index()) != step.index()) step = Plan::Action{};
    std::visit([this](auto& it) { transfer(it); }, step);
  }

  void transfer(SourceModule::Part& part) {
    auto& [plan, first_kernel, bodies, is_preparation] = part;
    auto& [buffers, steps, inputs, outputs, updates, kernels] = plan;
    (*this)(buffers, steps, inputs, outputs, updates, kernels, first_kernel, bodies,
            is_preparation);
  }

  void transfer(SourceModule::Kernel& kernel) {
    auto& [described, division, flops, bytes] = kernel;
    auto& [summary, config, configs_measured, launches, source, origins] = described;
    auto& [tasks, grain, scratch_bytes, on_gpu] = division;
    auto& [products, grids, can_fault, tensor_maps] = on_gpu;
    (*this)(summary, config, configs_measured, launches, source, origins);
    (*this)(tasks, grain, scratch_bytes, products, grids, can_fault, tensor_maps, flops, bytes);
  }

  void transfer(cuda::Grid<Sym>& grid) {
    auto& [blocks, threads, shared_bytes] = grid;
    (*this)(blocks, threads, shared_bytes);
  }

  void transfer(cuda::TensorMap<Sym>& map) {
    auto& [buffer, offset, axes, box_lines] = map;
    (*this)(buffer, offset, axes, box_lines);
  }

  void transfer(cuda::TensorMap<Sym>::Axis& axis) { (*this)(axis.extent, axis.stride); }

  void transfer(cuda::LibraryProduct<Sym>& product) {
    auto& [batch, rows, columns, depth, matrices, rounds_to_tf32] = product;
    (*this)(batch, rows, columns, depth, matrices, rounds_to_tf32);
  }

  void transfer(cuda::LibraryProduct<Sym>::Matrix& matrix) {
    auto& [buffer, dtype, is_row_major, offset, line_stride, batch_stride] = matrix;
    (*this)(buffer, dtype, is_row_major, offset, line_stride, batch_stride);
  }

  void transfer(SourceModule::Preparation& preparation) {
    auto& [weights, recipe, part] = preparation;
    (*this)(weights, recipe, part);
  }

  void transfer(SourceModule& module) {
    auto& [kernels, parts, preparations, padding] = module;
    (*this)(kernels, parts, preparations, padding.text, padding.culprits);
  }

  void transfer(PlanMetadata& metadata) {
    auto& [target, cpu, threads, level, sizes, is_warmed, needs_library] = metadata;
    (*this)(target.triple, target.cpu, target.features, cpu, threads, level, sizes, is_warmed,
            needs_library);
    if (reads()) target = adopt_target(target);
  }

  const std::vector<Origin>& origins_;
  std::map<OriginKey, std::int64_t> positions_;  ///< For writing.
  std::optional<std::string_view> left_;
  int nesting_ = 0;
};

}  // namespace

std::string archive(const PlanMetadata& metadata, const SourceModule& module,
                    const std::vector<Origin>& origins) {
  Archive out(origins, std::nullopt);
  out(const_cast<PlanMetadata&>(metadata),
      const_cast<SourceModule&>(module));  // It only reads them.
  return std::move(out.written);
}

PlanMetadata unarchive_metadata(std::string_view bytes) {
  PlanMetadata metadata;
  Archive({}, bytes)(metadata);
  return metadata;
}

SourceModule unarchive_module(std::string_view bytes, const std::vector<Origin>& origins) {
  PlanMetadata metadata;
  SourceModule module;
  Archive(origins, bytes)(metadata, module);
  return module;
}

}  // namespace tilestitch
