// What FlexAttention and attention's backward pass share: finding the scores that are worth
// computing, and applying the rule to them.
#pragma once

#include "kernels/cuda/warp_rows.h"

namespace ts {

struct Changed {
  f32 score;
  f32 slope;  ///< Its derivative by the plain score.
};

/// The generated pieces get a query and a key, which must exist. All but the first may be Absent.
template <class Change, class See, class Gain, class Table>
struct ScoreRule {
  static constexpr bool kHides = kIsPresent<See>;
  static constexpr bool kHasGain = kIsPresent<Gain>;
  static constexpr bool kHasTable = kIsPresent<Table>;

  Index queries;
  Index keys;
  Index block_queries;  ///< Of one entry of the table.
  Index block_keys;
  Change change;  ///< Also gets the score, and gives it Changed.
  See see;
  Gain gain;    ///< The factor of a weight, after the softmax.
  Table table;  ///< A Source with a line for each block of queries.
};

template <class... Pieces>
TS_INLINE auto score_rule(Index queries, Index keys, Index block_queries, Index block_keys,
                          Pieces... pieces) {
  return ScoreRule<Pieces...>{queries, keys, block_queries, block_keys, pieces...};
}

/// Some columns of a block's rows, and what the table says of those scores.
struct Stretch {
  enum State : u32 { hidden, by_rule, whole, mixed };

  Index first;
  State state;
};

/// A block's `Rows` from `top` on, which it takes in stretches of `Step` columns. The rows are
/// queries and the columns keys, unless it is `Turned`. Whole warps must call its functions.
template <class Rule, class Warp, int Rows, int Step, bool Turned = false>
class RuledRows {
 public:
  TS_INLINE RuledRows(const Rule& rule, Index top, Index begin, Index end)
      : rule_(rule), top_(top), scanned_(begin), end_(end) {}

  /// The next stretch that the table does not hide, or one that starts at the end or later.
  TS_INLINE Stretch next() {
    if constexpr (Rule::kHasTable) {
      // Each lane looks up a stretch, so a warp passes over 32 hidden ones at once.
      for (; (low_bits_ | high_bits_) == 0; scanned_ += kWarp * Step) {
        if (scanned_ >= end_) return {end_, Stretch::hidden};
        const u32 state = state_of_stretch(scanned_ + Index(threadIdx.x % kWarp) * Step);
        low_bits_ = __ballot_sync(kWholeWarp, state & 1);
        high_bits_ = __ballot_sync(kWholeWarp, state & 2);
      }
      const int lane = __ffs(low_bits_ | high_bits_) - 1;
      const u32 state = (low_bits_ >> lane & 1) | (high_bits_ >> lane & 1) << 1;
      low_bits_ &= ~(1U << lane);
      high_bits_ &= ~(1U << lane);
      return {scanned_ - (kWarp - lane) * Step, Stretch::State(state)};
    } else {
      scanned_ += Step;
      return {scanned_ - Step, Stretch::by_rule};
    }
  }

  /// Makes it the current stretch, and tells whether the warp sees any of its scores.
  TS_INLINE bool enter(Stretch stretch) {
    first_ = stretch.first;
    const bool is_inside = columns() % Step == 0 || first_ + Step <= columns();
    const bool is_whole = is_inside && (stretch.state == Stretch::whole ||
                                        (stretch.state == Stretch::by_rule && !Rule::kHides));
#pragma unroll
    for (u32& word : visible_) word = is_whole ? ~0U : 0;
    if (is_whole) return true;
    Warp::template each_element<Step>([&](int i, int j, int e) {
      const Place place = place_of(i, j, e);
      const Stretch::State state =
          can_mix() && stretch.state == Stretch::mixed ? state_at(place) : stretch.state;
      bool shows = state != Stretch::hidden;
      if constexpr (Rule::kHides)
        shows &= rule_.see(place.query, place.key) | (state == Stretch::whole);
      shows &= is_inside | (first_ + Warp::column_of(j, e) < columns());
      visible_[number_of(i, j, e) / 32] |= u32{shows} << number_of(i, j, e) % 32;
    });
    u32 any = 0;
#pragma unroll
    for (const u32 word : visible_) any |= word;
    return __any_sync(kWholeWarp, any != 0);
  }

  /// A score that is not visible becomes minus infinity.
  TS_INLINE Changed change(f32 score, int i, int j, int e) const {
    const Place place = place_of(i, j, e);
    Pack<f32, 1> given;
    given.at[0] = score;
    const Changed changed = rule_.change(place.query, place.key, given);
    const bool shows = (visible_[number_of(i, j, e) / 32] & 1U << number_of(i, j, e) % 32) != 0;
    return {shows ? changed.score : -infinity(), changed.slope};
  }

  TS_INLINE f32 gain(int i, int j, int e) const {
    const Place place = place_of(i, j, e);
    if constexpr (Rule::kHasGain) return rule_.gain(place.query, place.key);
    return 1;
  }

 private:
  struct Place {
    Index query;
    Index key;
  };

  static constexpr int kQueries = Turned ? Step : Rows;
  static constexpr int kKeys = Turned ? Rows : Step;

  TS_INLINE static int number_of(int i, int j, int e) { return (i * Step / 16 + j) * 8 + e; }
  TS_INLINE Index columns() const { return Turned ? rule_.queries : rule_.keys; }

  /// What lies beyond an edge repeats the edge. For sizes that are constant and that a stretch
  /// divides, no check is left.
  TS_INLINE Place within(Index row, Index column) const {
    const auto clamped = [](Index position, Index count, int side) {
      return count % side == 0 || position < count ? position : count - 1;
    };
    return {clamped(Turned ? column : row, rule_.queries, kQueries),
            clamped(Turned ? row : column, rule_.keys, kKeys)};
  }
  TS_INLINE Place place_of(int i, int j, int e) const {
    return within(top_ + Warp::row_of(i, e), first_ + Warp::column_of(j, e));
  }

  /// Whether a stretch may lie in several of the table's blocks.
  TS_INLINE bool can_mix() const {
    return Rule::kHasTable &&
           (rule_.block_queries % kQueries != 0 || rule_.block_keys % kKeys != 0);
  }

  TS_INLINE Stretch::State state_in(Index query_block, Index key_block) const {
    i32 entry = Stretch::by_rule;
    if constexpr (Rule::kHasTable) entry = *rule_.table.at(query_block, key_block);
    return u32(entry) < Stretch::whole ? Stretch::State(entry) : Stretch::whole;
  }
  TS_INLINE Stretch::State state_at(Place place) const {
    return state_in(place.query / rule_.block_queries, place.key / rule_.block_keys);
  }

  TS_INLINE Stretch::State state_of_stretch(Index first) const {
    if (first >= end_) return Stretch::hidden;
    const Place low = within(top_, first);
    const Place high = within(top_ + Rows - 1, first + Step - 1);
    const Stretch::State state = state_at(low);
    if (!can_mix()) return state;
#pragma unroll 1
    for (Index i = low.query / rule_.block_queries; i * rule_.block_queries <= high.query; ++i) {
#pragma unroll 1
      for (Index j = low.key / rule_.block_keys; j * rule_.block_keys <= high.key; ++j) {
        if (state_in(i, j) != state) return Stretch::mixed;
      }
    }
    return state;
  }

  const Rule& rule_;
  Index top_;
  Index scanned_;  ///< The first column that next() has not looked at.
  Index end_;
  /// The states of the 32 stretches before that column. Those that are done count as hidden.
  u32 low_bits_ = 0;
  u32 high_bits_ = 0;
  Index first_ = 0;
  u32 visible_[(Warp::kDown * Step / 2 + 31) / 32];  ///< A bit for each of the lane's scores.
};

/// Without a rule, it takes every stretch and leaves the scores alone.
template <class Warp, int Rows, int Step>
class RuledRows<Absent, Warp, Rows, Step> {
 public:
  TS_INLINE RuledRows(Absent /*rule*/, Index /*top*/, Index begin, Index /*end*/)
      : first_(begin - Step) {}

  TS_INLINE Stretch next() { return {first_ += Step, Stretch::whole}; }
  TS_INLINE static bool enter(Stretch /*stretch*/) { return true; }
  TS_INLINE static Changed change(f32 score, int /*i*/, int /*j*/, int /*e*/) { return {score, 1}; }
  TS_INLINE static f32 gain(int /*i*/, int /*j*/, int /*e*/) { return 1; }

 private:
  Index first_;
};

/// Calls use(first, stage) for each stretch before `end` of which the warp sees a score. Meanwhile
/// the copies that start(first, stage) has begun bring the next stretch into the other stage.
template <class Ruled, class Start, class Use>
TS_INLINE void for_each_stretch(Ruled& ruled, Index end, Start start, Use use) {
  const auto start_next = [&](int stage) {
    const Stretch next = ruled.next();
    if (next.first < end) start(next.first, stage);
    end_batch();
    return next;
  };
  Stretch next = start_next(0);
#pragma unroll 1
  for (int stage = 0; next.first < end; stage ^= 1) {
    const Stretch now = next;
    await_batches<0>();
    next = start_next(stage ^ 1);
    if (ruled.enter(now)) use(now.first, stage);
  }
  await_batches<0>();
}

}  // namespace ts
