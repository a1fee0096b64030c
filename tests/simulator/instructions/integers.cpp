// Integer arithmetic and comparison.
#include "instructions/decode.h"
#include "instructions/forms.h"

namespace simulator {
namespace {

template <class T, class Signed, class Unsigned>
using LikeSignOf = std::conditional_t<std::is_signed_v<T>, Signed, Unsigned>;

template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, LikeSignOf<T, i32, u32>,
                                std::conditional_t<sizeof(T) == 4, LikeSignOf<T, i64, u64>,
                                                   LikeSignOf<T, __int128_t, __uint128_t>>>;

template <class T>
T high_product(T a, T b) {
  return T(Wide<T>(a) * b >> 8 * sizeof(T));
}

/// A GPU does not trap. What it gives for a divisor of 0 is unspecified.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return T(kPoison);
  return std::is_signed_v<T> && b == T(-1) ? T(-a) : T(a / b);
}

template <class... T>
void add_signless(Forms& forms) {
  forms.add<T...>("add", []<class U>(U a, U b) { return U(a + b); });
  forms.add<T...>("sub", []<class U>(U a, U b) { return U(a - b); });
  forms.add<T...>("neg", []<class U>(U a) { return U(-a); });
  forms.add<T...>("mul.lo", []<class U>(U a, U b) { return U(a * b); });
  forms.add<T...>("mad.lo", []<class U>(U a, U b, U c) { return U(a * b + c); });
  forms.add<T...>("setp.eq", []<class U>(U a, U b) { return a == b; });
  forms.add<T...>("setp.ne", []<class U>(U a, U b) { return a != b; });
}

template <class... T>
void add_signed_and_unsigned(Forms& forms) {
  forms.add<T...>("mul.hi", []<class U>(U a, U b) { return high_product(a, b); });
  forms.add<T...>("mad.hi", []<class U>(U a, U b, U c) { return U(high_product(a, b) + c); });
  forms.add<T...>("div", []<class U>(U a, U b) { return quotient(a, b); });
  forms.add<T...>("rem", []<class U>(U a, U b) { return U(a - quotient(a, b) * b); });
  forms.add<T...>("min", []<class U>(U a, U b) { return a < b ? a : b; });
  forms.add<T...>("max", []<class U>(U a, U b) { return a > b ? a : b; });
  const auto less = []<class U>(U a, U b) { return a < b; };
  const auto at_most = []<class U>(U a, U b) { return a <= b; };
  const auto greater = []<class U>(U a, U b) { return a > b; };
  const auto at_least = []<class U>(U a, U b) { return a >= b; };
  for (const char* name : {"setp.lt", "setp.lo"}) forms.add<T...>(name, less);
  for (const char* name : {"setp.le", "setp.ls"}) forms.add<T...>(name, at_most);
  for (const char* name : {"setp.gt", "setp.hi"}) forms.add<T...>(name, greater);
  for (const char* name : {"setp.ge", "setp.hs"}) forms.add<T...>(name, at_least);
}

/// The `Count` parts of a, times as many bytes of b from number `First` on.
template <class A, class B, int Count, int First>
u32 dot_product(A a, B b, u32 sum) {
  constexpr int kBits = 32 / Count;
  for (int i = 0; i < Count; ++i) {
    sum += u32(A(a << (32 - kBits * (i + 1))) >> (32 - kBits)) *
           u32(B(b << (24 - 8 * (First + i))) >> 24);
  }
  return sum;
}

template <class A>
void add_dot_products(Forms& forms, const std::string& type) {
  forms.add<u32, i32>("dp4a." + type,
                      []<class B>(A a, B b, u32 c) { return dot_product<A, B, 4, 0>(a, b, c); });
  forms.add<u32, i32>("dp2a.lo." + type,
                      []<class B>(A a, B b, u32 c) { return dot_product<A, B, 2, 0>(a, b, c); });
  forms.add<u32, i32>("dp2a.hi." + type,
                      []<class B>(A a, B b, u32 c) { return dot_product<A, B, 2, 2>(a, b, c); });
}

/// The slots are the result, the carry out, two terms and the carry in.
template <class T, bool Subtracts>
void sum_with_carry(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto& slots = instruction.slots;
  for_each_lane(lanes, [&](int lane) {
    const Wide<T> a = warp.row<T>(slots[2])[lane];
    const Wide<T> b = Wide<T>(warp.row<T>(slots[3])[lane]) + warp.row<u32>(slots[4])[lane];
    const Wide<T> sum = Subtracts ? a - b : a + b;
    warp.row<T>(slots[0])[lane] = T(sum);
    warp.row<u32>(slots[1])[lane] = u32(sum >> 8 * sizeof(T)) & 1;
  });
}

}  // namespace

void add_integer_forms(Forms& forms) {
  add_signless<u16, u32, u64>(forms);
  add_dot_products<u32>(forms, "u32");
  add_dot_products<i32>(forms, "s32");
  add_signed_and_unsigned<u16, u32, u64, i16, i32, i64>(forms);
  forms.add<i16, i32, i64>("abs", []<class T>(T a) { return T(a < 0 ? -a : a); });
  forms.add<u16, u32, i16, i32>("mul.wide", []<class T>(T a, T b) { return Wide<T>(a) * b; });
  forms.add<u16, u32, i16, i32>("mad.wide",
                                []<class T>(T a, T b, Wide<T> c) { return Wide<T>(a) * b + c; });
  forms.add<u32, i32>("mul24.lo", []<class T>(T a, T b) { return (a << 8 >> 8) * (b << 8 >> 8); });
}

void decode_sum(Statement& statement) {
  const std::string_view opcode = statement.opcode();
  const bool takes_carry = opcode.ends_with('c');
  const bool gives_carry = statement.take("cc");
  if (!takes_carry && !gives_carry) return decode_form(statement);

  const Type type = statement.take_type();
  Operand a = statement.operand(1);
  Operand b = statement.operand(2);
  if (opcode.starts_with("mad")) {
    a = compute(statement, join("mul", statement.take_rest()), type, {a, b});
    b = statement.operand(3);
  }
  const Handler add = type.bytes == 8 ? sum_with_carry<u64, false> : sum_with_carry<u32, false>;
  const Handler subtract = type.bytes == 8 ? sum_with_carry<u64, true> : sum_with_carry<u32, true>;
  Registers& registers = statement.registers;
  statement.emit(opcode.starts_with("sub") ? subtract : add,
                 {statement.target(statement.operand(0), type),
                  gives_carry ? registers.carry() : statement.temporary(kType<u32>).slot,
                  statement.source(a, type), statement.source(b, type),
                  takes_carry ? registers.carry() : registers.constant(0, 4)});
}

}  // namespace simulator
