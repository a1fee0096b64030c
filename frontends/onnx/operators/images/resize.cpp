// Resize, and Upsample, which it replaced. Positions are worked out in f32, as ONNX Runtime and
// PyTorch do it, because rounding decides which element is the nearest.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/images/taps.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// Beyond this many elements for each result, another pass is cheaper than a larger one.
constexpr std::int64_t kMostFusedTaps = 8;

/// What becomes of one axis. The values are f32 of rank 0.
struct Stretch {
  std::int64_t axis;
  Sym from;
  Sym to;
  Value scale;
  Value start{};  ///< Of the region that is cropped, from 0 to 1.
  Value end{};
};

class Resizing {
 public:
  explicit Resizing(Call& call)
      : call_(call),
        builder_(call.builder()),
        is_old_(call.node().type == "Upsample" || call.version() < 11),
        mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(is_old_ ? "asymmetric"
                         : call.choice("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                        "tf_crop_and_resize"})),
        rounding_(is_old_ ? "floor"
                          : call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                         "floor", "ceil"})),
        filter_{mode_ == "cubic", call.real("cubic_coeff_a", -0.75)} {}

  Value result() {
    const Value x = call_[0];
    std::vector<Stretch> all = stretches(x);
    std::erase_if(all, [&](const Stretch& it) { return changes_nothing(it); });
    if (all.empty()) return x;
    Value y = mode_ == "nearest" ? x : ops::widen(ops::to_float(x));
    std::map<std::int64_t, Taps> pending;
    for (std::int64_t fused = 1; const Stretch& it : all) {
      if (smooths(it)) {
        y = smoothed(y, it);
        continue;
      }
      const Taps taps = taps_of(it, y.rank());
      fused *= taps.places.size(0).constant();
      if (fused > kMostFusedTaps) {
        y = resampled(y, std::exchange(pending, {}));
        fused = taps.places.size(0).constant();
      }
      pending.emplace(it.axis, taps);
    }
    y = resampled(y, pending);
    for (const Stretch& it : crops() ? all : std::vector<Stretch>{}) {
      const Value at = positions(it, y.rank());
      const Value is_outside = ops::less(at, real(0)) | ops::less(real(it.from - 1), at);
      y = ops::where(is_outside, ops::like(y, call_.real("extrapolation_value", 0)), y);
    }
    return as_pixels(y, x.dtype());
  }

 private:
  bool crops() const { return mapping_ == "tf_crop_and_resize"; }

  Value real(const Sym& size) const {
    return ops::cast(ops::size_value(call_.graph(), size), DType::f32);
  }

  std::optional<double> known(Value scalar) const {
    const auto numbers = builder_.known_numbers(scalar);
    return numbers ? std::optional(as_double(numbers->front())) : std::nullopt;
  }

  Value entry(Value list, std::int64_t i) const {
    return builder_.folded(ops::cast(ops::reshape(ops::slice(list, 0, i, 1), {}), DType::f32));
  }

  /// Older opsets have an empty tensor for an input that is left out.
  std::optional<Value> list_of(std::optional<Value> list, std::int64_t count) const {
    if (!list || element_count(list->shape()) == 0) return std::nullopt;
    if (list->rank() != 1 || (list->size(0).is_constant() && list->size(0) != count))
      fail("it needs a list of {} numbers, not {}", count, list->type());
    return builder_.with_size(*list, 0, count);
  }

  /// It stays a polynomial if it can, and is measured otherwise.
  Sym rounded_down(Value length, std::int64_t typical) const {
    return builder_.sizes(ops::cast(ops::unary(Op::floor, length), DType::i64), typical).front();
  }

  Stretch by_scale(std::int64_t axis, const Sym& from, Value scale, double added) const {
    const double factor = known(scale).value_or(1);
    if (std::isnan(factor) || factor <= 0 || factor > 1e9) fail("a scale cannot be {}", factor);
    const double typical = std::min(factor * static_cast<double>(builder_.typical(from)), 1e9);
    return {axis, from, rounded_down(real(from) * scale + added, std::llround(typical)), scale};
  }

  Stretch to_size(std::int64_t axis, const Sym& from, const Sym& to) const {
    const Sym factor = builder_.typical(to) / std::max<std::int64_t>(builder_.typical(from), 1);
    return {axis, from, to, from * factor == to ? real(factor) : real(to) / real(from)};
  }

  std::vector<Stretch> stretches(Value x) const {
    const Axes axes = axes_among(call_.integers("axes", all_axes(x.rank())), x.rank());
    const auto count = std::ssize(axes);
    const auto scales = list_of(is_old_ ? call_.moved("scales", 1) : call_.optional(2), count);
    const auto sizes = is_old_ ? std::nullopt : list_of(call_.optional(3), count);
    if (scales.has_value() == sizes.has_value()) fail("it needs either scales or sizes");
    const Shape wanted = sizes ? builder_.shape_in(*sizes) : Shape{};
    std::vector<Stretch> all;
    all.reserve(count);
    for (std::int64_t i = 0; i < count; ++i) {
      all.push_back(scales ? by_scale(axes[i], x.size(axes[i]), entry(*scales, i), 0)
                           : to_size(axes[i], x.size(axes[i]), wanted[i]));
    }
    const auto policy =
        call_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (sizes && policy != "stretch") {
      Value scale = all.at(0).scale;
      for (const Stretch& it : all)
        scale = ops::elementwise(policy == "not_larger" ? Op::min : Op::max, {scale, it.scale});
      for (Stretch& it : all) it = by_scale(it.axis, it.from, scale, 0.5);
    }
    if (const auto given = is_old_ ? std::nullopt : call_.optional(1); crops()) {
      const auto region = list_of(given, 2 * count);
      if (!region) fail("it has no region to crop");
      for (std::int64_t i = 0; i < count; ++i) {
        all[i].start = entry(*region, i);
        all[i].end = entry(*region, count + i);
      }
    }
    return all;
  }

  bool changes_nothing(const Stretch& it) const {
    return it.to == it.from && known(it.scale) == 1 &&
           (!crops() || (known(it.start) == 0 && known(it.end) == 1));
  }

  bool smooths(const Stretch& it) const {
    return mode_ != "nearest" && call_.flag("antialias") && known(it.scale).value_or(0) < 1;
  }

  /// Where each result lies in the input. The other axes have size 1.
  Value positions(const Stretch& it, std::int64_t rank) const {
    Shape shape(rank, 1);
    shape[it.axis] = it.to;
    const Value own = ops::cast(ops::iota(call_.graph(), shape, it.axis), DType::f32);
    const Value last = real(it.from - 1);
    const auto unless_alone = [&](Value spread, Value alone) {
      return ops::where(ops::less(real(1), real(it.to)), spread, alone);
    };
    if (mapping_ == "asymmetric") return own / it.scale;
    if (mapping_ == "tf_half_pixel_for_nn") return (own + 0.5) / it.scale;
    if (mapping_ == "align_corners") return own * last / real(max(it.to - 1, 1));
    if (crops()) {
      return unless_alone(it.start * last + own * (it.end - it.start) * last / real(it.to - 1),
                          (it.start + it.end) * 0.5 * last);
    }
    const Value centred = (own + 0.5) / it.scale + -0.5;
    if (mapping_ == "pytorch_half_pixel") return unless_alone(centred, real(0));
    if (mapping_ == "half_pixel") return centred;
    const Value filled = real(it.to) / (real(it.from) * it.scale);
    return centred + real(it.from) * 0.5 * (real(1) - filled);
  }

  /// Whether each element is just repeated, if the scale is whole.
  bool repeats() const {
    if (mapping_ == "asymmetric" || mapping_ == "tf_half_pixel_for_nn") return rounding_ == "floor";
    return mapping_ != "align_corners" && !crops() && rounding_.starts_with("round");
  }

  Value nearest_places(const Stretch& it, std::int64_t rank) const {
    const double scale = known(it.scale).value_or(0.5);
    if (const Sym factor = std::llround(scale);
        repeats() && scale == std::floor(scale) && it.from * factor == it.to) {
      // A view of positions is index arithmetic in a kernel, so the gather costs what a view does.
      Shape shape(rank, 1);
      shape[it.axis] = it.to;
      return ops::reshape(ops::iota(call_.graph(), {it.from, factor}, 0), shape);
    }
    const Value at = positions(it, rank);
    if (is_old_) {
      return ops::where(ops::less(it.scale, real(1)), ops::unary(Op::ceil, at),
                        ops::unary(Op::floor, at));
    }
    if (rounding_ == "round_prefer_floor") return ops::unary(Op::ceil, at + -0.5);
    if (rounding_ == "round_prefer_ceil") return ops::unary(Op::floor, at + 0.5);
    return ops::unary(rounding_ == "floor" ? Op::floor : Op::ceil, at);
  }

  Value normalized_weights(const Taps& taps, const Sym& extent) const {
    Value weights = taps.weights.value();
    if (call_.flag("exclude_outside"))
      weights = ops::where(is_within(taps.places, extent), weights, real(0));
    const Value total = ops::reduce(Op::add, weights, {0}, true);
    return weights / ops::where(ops::equal(total, real(0)), real(1), total);
  }

  Taps taps_of(const Stretch& it, std::int64_t rank) const {
    if (mode_ == "nearest") return only_at(nearest_places(it, rank));
    Taps taps = filter_.around(positions(it, rank));
    if (call_.flag("exclude_outside")) taps.weights = normalized_weights(taps, it.from);
    return taps;
  }

  static ops::Subscripts own_places(ir::Graph& graph, const Shape& shape, std::int64_t first) {
    ops::Subscripts subscripts;
    for (std::int64_t axis = first; axis < std::ssize(shape); ++axis)
      subscripts.emplace_back(ops::iota(graph, shape, axis));
    return subscripts;
  }

  static Value resampled(Value x, const std::map<std::int64_t, Taps>& taps) {
    if (taps.empty()) return x;
    Shape shape = x.shape();
    for (const auto& [axis, it] : taps) shape[axis] = it.places.size(1 + axis);
    return blend(x, own_places(x.graph(), shape, 0), taps, Outside::edges);
  }

  /// The filter widens as the axis shrinks, so its taps are a reduction.
  Value smoothed(Value x, const Stretch& it) const {
    const Value scale = ops::clamp(it.scale, real(1) / real(max(it.from, 1)) * 0.5, real(1));
    const Sym reach = rounded_down(real(filter_.radius()) / builder_.folded(scale) + 1, 4);
    const Taps taps = filter_.around(positions(it, x.rank()), reach, scale);
    Shape shape = concatenated({2 * reach}, x.shape());
    shape[1 + it.axis] = it.to;
    ops::Subscripts subscripts = own_places(x.graph(), shape, 1);
    subscripts[it.axis] = indices_within(taps.places, it.from);
    const Value weights = ops::cast(normalized_weights(taps, it.from), x.dtype());
    return ops::reduce(Op::add, ops::index(x, subscripts, false) * weights, {0}, false);
  }

  Call& call_;
  Builder& builder_;
  bool is_old_;  ///< Before opset 11, which brought the choices.
  std::string_view mode_;
  std::string_view mapping_;
  std::string_view rounding_;
  Filter filter_;
};

Operands resize(Call& call) { return {Resizing(call).result()}; }

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", resize,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
      {"Upsample", resize, "mode scales"},
  };
}

}  // namespace tilestitch::onnx
