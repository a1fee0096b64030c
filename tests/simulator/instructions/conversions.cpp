// Conversions between types, and between the addresses of spaces.
#include "instructions/decode.h"
#include "instructions/forms.h"

namespace simulator {
namespace {

/// A float saturates. NaN becomes 0, except that from f64 or to 64 bits it sets the top bit.
template <class To, class From>
To convert(From x) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(x))
      return sizeof(From) == 8 || sizeof(To) == 8 ? To(To(1) << (8 * sizeof(To) - 1)) : 0;
    if (x >= From(Limits::max())) return Limits::max();
    return x <= From(Limits::min()) ? Limits::min() : To(x);
  } else {
    return To(x);
  }
}

template <class... To>
void add_targets(Forms& forms) {
  const auto add = [&]<class Target>(Target) {
    forms.add<u16, u32, u64, i32, i64, f32, f64>(
        join("cvt.", kType<Target>.name), []<class From>(From x) { return convert<Target>(x); });
  };
  (add(To{}), ...);
}

/// Sources that have no forms of their own go through a 32-bit type that holds them exactly.
void widen_source(Statement& statement, Operand& value, Type& type) {
  if (type.bytes >= 4 || type == kType<u16>) return;
  const Type wide = type.is_half() ? kType<f32> : kType<i32>;
  value = compute(statement, join("cvt.", wide.name), type, {value});
  type = wide;
}

void decode_pair(Statement& statement, Type to) {
  const std::string name = join("cvt.", to.name.substr(0, to.name.size() - 2));
  apply(statement, "pack", kType<u16>,
        {statement.operand(0), compute(statement, name, kType<f32>, {statement.operand(2)}),
         compute(statement, name, kType<f32>, {statement.operand(1)})});
}

void decode_single(Statement& statement, Type to, Type from) {
  const Operand& result = statement.operand(0);
  Operand value = statement.operand(1);
  const bool flushes = statement.take("ftz");
  if (flushes && from == kType<f32>) value = compute(statement, "flush", from, {value});
  if (to != kType<f32> || !from.is_half()) widen_source(statement, value, from);
  for (const char* to_whole : {"rni", "rzi", "rmi", "rpi"}) {
    if (statement.take(to_whole)) value = compute(statement, to_whole, from, {value});
  }
  if (!from.is_integer() && statement.take("sat") && !to.is_integer()) {
    value = compute(statement, "saturate", from, {value});
  }
  if (to.is_half() && from.is_integer()) {
    value = compute(statement, "cvt.f64", std::exchange(from, kType<f64>), {value});
  }
  apply(statement, join(statement.take("rna") ? "cvt.rna." : "cvt.", to.name), from,
        {result, value});
  if (flushes && to == kType<f32>) apply(statement, "flush", to, {result, result});
}

}  // namespace

void add_conversion_forms(Forms& forms) {
  add_targets<u8, u16, u32, u64, i8, i16, i32, i64, f32, f64>(forms);
  forms.add<u8, i8, i16>("cvt.s32", []<class T>(T x) { return i32{x}; });
  forms.add<F16, BF16>("cvt.f32", []<class T>(T x) { return widen(x); });
  forms.add<f32, f64>("cvt.f16", []<class T>(T x) { return narrow<F16>(x); });
  forms.add<f32, f64>("cvt.bf16", []<class T>(T x) { return narrow<BF16>(x); });
  forms.add<f32>("cvt.tf32", []<class T>(T x) {
    return std::isfinite(x) ? truncate_to_tf32(T(round_to_format(x, 10, -126))) : x;
  });
  forms.add<f32>("cvt.rna.tf32", []<class T>(T x) {
    return std::isnan(x) ? x : truncate_to_tf32(std::bit_cast<T>(std::bit_cast<u32>(x) + 0x1000));
  });
}

void decode_conversion(Statement& statement) {
  const Type to = statement.take_type();
  const Type from = statement.take_type();
  Rounding rounding(statement);
  if (to.name.ends_with("x2")) {
    decode_pair(statement, to);
  } else {
    decode_single(statement, to, from);
  }
  rounding.end();
}

void decode_address_conversion(Statement& statement) {
  const bool is_to_space = statement.take("to");
  const Space space = statement.take_space();
  const u64 window = space == Space::shared  ? kSharedWindow
                     : space == Space::local ? kLocalWindow
                                             : 0;
  apply(statement, is_to_space ? "sub" : "add", statement.take_type(),
        {statement.operand(0), statement.operand(1), {.value = window}});
}

}  // namespace simulator
