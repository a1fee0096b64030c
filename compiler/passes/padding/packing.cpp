#include "compiler/passes/padding/packing.h"

#include <algorithm>
#include <limits>

#include "base/number.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"

namespace tilestitch::ir::padding {
namespace {

/// A mask this low hides its key. Older models use -10000, which bf16 rounds to -9984.
constexpr double kHidden = -9000;
/// Beside a key whose mask is higher than this, the weights of hidden ones are exactly zero.
constexpr double kFaint = -1000;
constexpr double kNever = -std::numeric_limits<double>::infinity();

Value negated(Value flags) { return ops::unary(Op::bit_not, flags); }
Value at_most(Value x, double bound) { return ops::elementwise(Op::le, {x, ops::like(x, bound)}); }
Value any_along(Value flags, const Axes& axes, bool keep = false) {
  return ops::reduce(Op::bit_or, flags, axes, keep);
}

/// Cuts those of the axes to size 1 along which a view only repeats its elements.
Value without_repeats(Value view, const Axes& axes) {
  const Shape index = index_variables("i", view.shape());
  const Value base = base_of(view);
  const Sym offset = offset_in(base, contiguous_strides(base.shape()), view, index);
  for (const std::int64_t axis : axes) {
    if (provably_at_most(2, view.size(axis)) && !offset.depends_on(index[axis]))
      view = ops::slice(view, axis, 0, 1);
  }
  return view;
}

/// What the mask does to a score of zero.
Value as_added(const Node& attention, Value mask) {
  if (!attention.has("replaces")) return mask;
  return ops::where(ops::equal(mask, mask), mask, ops::like(mask, 0.0));
}

/// By sequence and position, the queries that see no key better than the hidden ones.
Value find_starved(const Node& attention, Value added) {
  if (attention.has("causal")) {
    const auto along = [&](int axis) { return ops::iota(added.graph(), added.shape(), axis); };
    added = ops::where(ops::less(along(2), along(3)), ops::like(added, kNever), added);
  }
  const Value best = ops::reduce(Op::max, added, {3}, false);
  return any_along(at_most(best, kFaint) & negated(at_most(best, kNever)), {1});
}

/// Batches of natural text are about two fifths padding.
std::int64_t typical_tokens(std::int64_t positions) {
  constexpr std::int64_t kRowsOfTiles = 16;
  return std::min(positions, round_up(ceil_div(positions * 3, 5), kRowsOfTiles));
}

}  // namespace

Packing::Packing(const Encoder& encoder, Rewriter& images)
    : encoder_(encoder),
      images_(images),
      graph_(images.target()),
      grid_{encoder.sequences, encoder.length} {
  graph_.origin = encoder.attentions.front()->origin;
  is_visible_ = ops::expand(ops::literal(graph_, 0.0, DType::boolean), grid_);
  Value is_starved = is_visible_;
  std::set<std::tuple<int, bool, bool>> seen;  // Layers share their masks.
  for (const Node* it : encoder.attentions) {
    if (!seen.emplace(it->operands[3].id(), it->has("causal"), it->has("replaces")).second)
      continue;
    const Value added = as_added(*it, mask_of(*it));
    is_visible_ =
        is_visible_ | negated(at_most(ops::reduce(Op::max, added, {1, 2}, false), kHidden));
    is_starved = is_starved | find_starved(*it, added);
  }
  is_kept_ = is_visible_;
  for (const Encoder::Gate& gate : encoder.gates) is_kept_ = is_kept_ | passed_by(gate);
  for (const Node* picker : encoder.pickers) is_kept_ = is_kept_ | taken_by(*picker);
  is_kept_ = is_kept_ | any_along(is_kept_ & is_starved, {1}, true);
  number_tokens();
}

Sym Packing::heads_of(const Node& attention) const {
  const Shape shape =
      packed_shape(attention.type().shape, encoder_.layouts.at(attention.first_id), 1);
  return element_count({shape.begin(), shape.end() - 1});
}

Value Packing::mask_of(const Node& attention) const {
  const Value mask = images_[attention.operands[3]];
  const Shape shape{grid_[0], heads_of(attention), grid_[1], grid_[1]};
  return ops::widen(without_repeats(ops::reshape(mask, shape), {1}));
}

Value Packing::passed_by(const Encoder::Gate& gate) const {
  const Value control = without_repeats(
      by_token(images_[gate.control], encoder_.layouts.at(gate.node->first_id)), {2, 3, 4});
  const Value is_set = ops::cast(control, DType::boolean);
  return any_along(gate.opens_at_zero ? negated(is_set) : is_set, {2, 3, 4});
}

Value Packing::taken_by(const Node& picker) const {
  const TokenLayout& layout = encoder_.layouts.at(picker.operands[0].id());
  if (picker.op == Op::slice) {
    const Sym& start = picker.get<Shape>("starts")[layout[0].axis];
    return ops::equal(ops::iota(graph_, grid_, 1), ops::size_value(graph_, start));
  }
  const auto index_along = [&](const Digit& digit) {
    const Value index = images_[picker.operands[1 + digit.axis]];
    return without_repeats(index, all_axes(index.rank()));
  };
  const Value sequence = layout.size() > 1 ? index_along(layout[1]) : ops::size_value(graph_, 0);
  return ops::index_put(ops::expand(ops::like(is_kept_, 0.0), grid_),
                        {sequence, index_along(layout[0])}, ops::like(is_kept_, 1.0), std::nullopt,
                        picker.has("wrap"));
}

void Packing::number_tokens() {
  const Value zero = ops::size_value(graph_, 0);
  const Value sequence = ops::iota(graph_, grid_, 0);
  const Value position = ops::iota(graph_, grid_, 1);
  // With one token at least, there is always a row to look up.
  is_kept_ = is_kept_ |
             (ops::equal(sequence + position, zero) & negated(any_along(is_kept_, {0, 1}, true)));
  const Value counts = ops::cast(is_kept_, DType::i64);
  lengths_ = ops::reduce(Op::add, counts, {1}, true);
  starts_ = ops::scan(Op::add, lengths_, 0) - lengths_;
  const Value token = starts_ + ops::scan(Op::add, counts, 1) - counts;
  token_at_ = ops::where(is_kept_, token, zero);

  // The positions that are left out all go to one spare place at the end.
  const Sym positions = element_count(grid_);
  const Value place = ops::where(is_kept_, token, ops::size_value(graph_, positions));
  const auto by_place = [&](Value values) {
    return ops::index_put(ops::expand(zero, {positions + 1}), {place}, values, std::nullopt, false);
  };
  const Value sequences = by_place(sequence);
  const Value places = by_place(position);

  std::string name = "tokens";
  while (graph_.symbols.contains(name)) name += '_';
  tokens_ = ops::measure(ops::reduce(Op::add, lengths_, {0, 1}, false), name,
                         typical_tokens(positions.evaluate(graph_.symbols)));
  sequence_of_ = ops::slice(sequences, 0, 0, tokens_);
  position_of_ = ops::slice(places, 0, 0, tokens_);
}

Value Packing::pack(Value padded, const TokenLayout& layout) const {
  return ops::reshape(ops::index(by_token(padded, layout), {sequence_of_, position_of_}, false),
                      packed_shape(padded.shape(), layout, tokens_));
}

Value Packing::unpack(Value packed, const Shape& shape, const TokenLayout& layout) const {
  return spread(packed, is_kept_, shape, layout);
}

Value Packing::as_result(Value packed, const Shape& shape, const TokenLayout& layout) const {
  return spread(packed, is_visible_, shape, layout);
}

Value Packing::spread(Value packed, Value shown, const Shape& shape,
                      const TokenLayout& layout) const {
  const Shape rest = take(shape_by_token(shape, layout), {2, 3, 4});
  const Value rows =
      ops::index(ops::reshape(packed, concatenated({tokens_}, rest)), {token_at_}, false);
  const Value flags = ops::reshape(shown, concatenated(grid_, {1, 1, 1}));
  return from_tokens(ops::where(flags, rows, ops::like(rows, 0.0)), shape, layout);
}

Value Packing::attend(const Node& attention, std::vector<Value> operands) const {
  const auto& [sequences, length] = std::tie(grid_[0], grid_[1]);
  const Shape result =
      packed_shape(attention.type().shape, encoder_.layouts.at(attention.first_id), tokens_);
  const Sym heads = heads_of(attention);
  for (Value& it : operands)
    it = reordered(ops::reshape(it, {tokens_, heads, it.size(-1)}), {1, 0, 2});

  // Each token gets its row of the mask, with the columns of the keys that are kept.
  const Value mask = mask_of(attention);
  const Value key = ops::elementwise(
      Op::min, {starts_ + ops::iota(graph_, grid_, 1), ops::size_value(graph_, tokens_ - 1)});
  const Value columns = ops::index(ops::index(position_of_, {key}, false), {sequence_of_}, false);
  const auto down = [&](Value by_token) { return ops::reshape(by_token, {tokens_, 1}); };
  const Value head = ops::iota(graph_, {mask.size(1), 1, 1}, 0);
  const Value rows =
      ops::index(mask, {down(sequence_of_), head, down(position_of_), columns}, false);
  operands.push_back(ops::expand(rows, {heads, tokens_, length}));

  // Where the mask did nothing but hide the padding, it is not read at all.
  const Value changes =
      attention.has("replaces") ? ops::equal(mask, mask) : ops::cast(mask, DType::boolean);
  const Value matters = changes & ops::reshape(is_kept_, {sequences, 1, length, 1}) &
                        ops::reshape(is_kept_, {sequences, 1, 1, length});
  const Value is_masked = ops::reshape(any_along(matters, {1, 2, 3}), {sequences, 1});
  const Value table = ops::concat({starts_, lengths_, ops::cast(is_masked, DType::i64)}, 1);
  operands.push_back(ops::expand(table, concatenated({heads}, table.shape())));

  const Value attended = graph_.add(Op::attention, operands, attention.attributes);
  return ops::reshape(reordered(attended, {1, 0, 2}), result);
}

}  // namespace tilestitch::ir::padding
