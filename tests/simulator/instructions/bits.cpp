// Logic, shifts, bit fields and moves.
#include "instructions/decode.h"
#include "instructions/forms.h"

namespace simulator {
namespace {

template <class T>
constexpr u32 kBits = 8 * sizeof(T);

template <class T>
T shift_left(T x, u32 count) {
  return count < kBits<T> ? T(x << count) : T(0);
}

template <class T>
T shift_right(T x, u32 count) {
  if constexpr (std::is_signed_v<T>) return T(x >> std::min(count, kBits<T> - 1));
  return count < kBits<T> ? T(x >> count) : T(0);
}

template <class T>
T low_ones(u32 count) {
  return T(~shift_left(T(-1), count));
}

template <class T>
T extract_field(T x, u32 start, u32 length) {
  const T field = shift_right(x, start & 0xFF) & low_ones<T>(length & 0xFF);
  const u32 spare = kBits<T> - std::min(length & 0xFF, kBits<T>);
  return shift_right(shift_left(field, spare), spare);
}

template <class T>
T insert_field(T field, T into, u32 start, u32 length) {
  const T place = shift_left(low_ones<T>(length & 0xFF), start & 0xFF);
  return (into & ~place) | (shift_left(field, start & 0xFF) & place);
}

template <class T>
T reverse_bits(T x) {
  T reversed = 0;
  for (u32 i = 0; i < kBits<T>; ++i) reversed = reversed << 1 | (x >> i & 1);
  return reversed;
}

/// The position of the highest bit that is no sign bit, or all ones.
template <class T>
u32 highest_bit(T x) {
  if constexpr (std::is_signed_v<T>) x = x < 0 ? ~x : x;
  return u32(std::bit_width(std::make_unsigned_t<T>(x))) - 1;
}

u64 pair_of(u32 low, u32 high) { return u64{high} << 32 | low; }

u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const u32 selector = selectors >> 4 * i;
    const u32 byte = ((selector & 4) != 0 ? high : low) >> 8 * (selector & 3) & 0xFF;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

u32 look_up_logic(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row) {
    const u32 matches =
        ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    result |= matches & -(table >> row & 1);
  }
  return result;
}

/// Predicates are masks, so one operation serves the warp.
template <class Function>
void add_predicate_form(Forms& forms, std::string_view name, size_t input_count,
                        Function /*unused*/) {
  const Handler run = [](Warp& warp, const Instruction& instruction, Mask lanes) {
    const auto& slots = instruction.slots;
    warp.set_predicate(slots[0], Function{}(warp.predicate(slots[1]), warp.predicate(slots[2])),
                       lanes);
  };
  forms.insert(name, kType<bool>, {run, kType<bool>, {kType<bool>, kType<bool>}, input_count});
}

template <class... T>
void add_logic(Forms& forms) {
  forms.add<T...>("and", []<class U>(U a, U b) { return U(a & b); });
  forms.add<T...>("or", []<class U>(U a, U b) { return U(a | b); });
  forms.add<T...>("xor", []<class U>(U a, U b) { return U(a ^ b); });
  forms.add<T...>("not", []<class U>(U a) { return U(~a); });
  forms.add<T...>("shl", []<class U>(U a, u32 count) { return shift_left(a, count); });
  forms.add<T..., f32, f64>("mov", []<class U>(U a) { return a; });
  forms.add<T..., f32, f64>("selp", []<class U>(U a, U b, bool first) { return first ? a : b; });
  add_predicate_form(forms, "and", 2, std::bit_and<>{});
  add_predicate_form(forms, "or", 2, std::bit_or<>{});
  add_predicate_form(forms, "xor", 2, std::bit_xor<>{});
  add_predicate_form(forms, "not", 1, [](Mask a, Mask) { return ~a; });
  add_predicate_form(forms, "mov", 1, [](Mask a, Mask) { return a; });
}

void add_fields(Forms& forms) {
  forms.add<u32, u64, i32, i64>(
      "bfe", []<class T>(T x, u32 start, u32 length) { return extract_field(x, start, length); });
  forms.add<u32, u64>("bfi", []<class T>(T field, T into, u32 start, u32 length) {
    return insert_field(field, into, start, length);
  });
  forms.add<u32, u64>("popc", []<class T>(T x) { return u32(std::popcount(x)); });
  forms.add<u32, u64>("clz", []<class T>(T x) { return u32(std::countl_zero(x)); });
  forms.add<u32, u64>("brev", []<class T>(T x) { return reverse_bits(x); });
  forms.add<u32, u64, i32, i64>("bfind", []<class T>(T x) { return highest_bit(x); });
  forms.add<u32, u64, i32, i64>("bfind.shiftamt", []<class T>(T x) {
    return highest_bit(x) == ~0U ? ~0U : kBits<T> - 1 - highest_bit(x);
  });
  forms.add<u32>("prmt",
                 []<class T>(T a, T b, T selectors) { return permute_bytes(a, b, selectors); });
  forms.add<u32>("lop3",
                 []<class T>(T a, T b, T c, T table) { return look_up_logic(a, b, c, table); });
}

void add_shifts(Forms& forms) {
  forms.add<u16, u32, u64, i16, i32, i64>("shr",
                                          []<class T>(T a, u32 n) { return shift_right(a, n); });
  forms.add<u32>("shf.l.wrap",
                 []<class T>(T a, T b, T n) { return T(pair_of(a, b) << n % 32 >> 32); });
  forms.add<u32>("shf.r.wrap", []<class T>(T a, T b, T n) { return T(pair_of(a, b) >> n % 32); });
  forms.add<u32>("shf.l.clamp",
                 []<class T>(T a, T b, T n) { return T(pair_of(a, b) << std::min(n, 32U) >> 32); });
  forms.add<u32>("shf.r.clamp",
                 []<class T>(T a, T b, T n) { return T(pair_of(a, b) >> std::min(n, 32U)); });
}

Type unsigned_type(size_t bytes) { return *type_named(join("u", 8 * bytes)); }

Operand pack(Statement& statement, std::vector<Operand> parts, int bytes) {
  if (parts.size() == 1) return parts[0];
  const auto middle = parts.begin() + std::ssize(parts) / 2;
  return compute(statement, "pack", unsigned_type(bytes / 2),
                 {pack(statement, {parts.begin(), middle}, bytes / 2),
                  pack(statement, {middle, parts.end()}, bytes / 2)});
}

}  // namespace

void add_bit_forms(Forms& forms) {
  add_logic<u16, u32, u64>(forms);
  add_fields(forms);
  add_shifts(forms);
  // These are no PTX, but steps of other instructions.
  forms.add<u8>("pack", []<class T>(T low, T high) { return u16(high << 8 | low); });
  forms.add<u16>("pack", []<class T>(T low, T high) { return u32{high} << 16 | low; });
  forms.add<u32>("pack", []<class T>(T low, T high) { return pair_of(low, high); });
  forms.add<u32>("high", []<class T>(T x) { return u16(x >> 16); });
}

void decode_move(Statement& statement) {
  const Type type = statement.take_type();
  const Operand& to = statement.operand(0);
  const Operand whole = pack(statement, statement.operand(1).elements(), type.bytes);
  if (to.kind != Operand::Kind::list) return apply(statement, "mov", type, {to, whole});

  const Type part = unsigned_type(type.bytes / to.parts.size());
  for (u64 i = 0; i < to.parts.size(); ++i) {
    if (to.parts[i].kind == Operand::Kind::sink) continue;
    const Operand count = {.value = 8 * i * part.bytes};
    const Operand shifted = i == 0 ? whole : compute(statement, "shr", type, {whole, count});
    apply(statement, join("cvt.", part.name), type, {to.parts[i], shifted});
  }
}

}  // namespace simulator
