// Floating-point arithmetic and comparison. Approximate instructions get the exact result.
#include "instructions/forms.h"

namespace simulator {
namespace {

template <class Function>
void add(Forms& forms, std::string_view name, Function function) {
  forms.add<f32, f64>(name, function);
}

/// NaN loses to a number, and -0 is less than +0.
template <class T>
T lesser(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
T greater(T a, T b) {
  return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
}

template <class T>
bool is_subnormal(T x) {
  return std::fabs(x) < std::numeric_limits<T>::min();
}

void add_arithmetic(Forms& forms) {
  add(forms, "add", []<class T>(T a, T b) { return a + b; });
  add(forms, "sub", []<class T>(T a, T b) { return a - b; });
  add(forms, "mul", []<class T>(T a, T b) { return a * b; });
  add(forms, "div", []<class T>(T a, T b) { return a / b; });
  for (const char* name : {"fma", "mad"}) {
    add(forms, name, []<class T>(T a, T b, T c) { return std::fma(a, b, c); });
  }
  add(forms, "neg", []<class T>(T a) { return -a; });
  add(forms, "abs", []<class T>(T a) { return std::fabs(a); });
  add(forms, "copysign", []<class T>(T sign, T size) { return std::copysign(size, sign); });
  add(forms, "min", []<class T>(T a, T b) { return lesser(a, b); });
  add(forms, "max", []<class T>(T a, T b) { return greater(a, b); });
  add(forms, "min.NaN",
      []<class T>(T a, T b) { return std::isunordered(a, b) ? a + b : lesser(a, b); });
  add(forms, "max.NaN",
      []<class T>(T a, T b) { return std::isunordered(a, b) ? a + b : greater(a, b); });
}

void add_functions(Forms& forms) {
  add(forms, "rcp", []<class T>(T a) { return 1 / a; });
  add(forms, "sqrt", []<class T>(T a) { return std::sqrt(a); });
  add(forms, "rsqrt", []<class T>(T a) { return T(1 / std::sqrt(f64{a})); });
  add(forms, "ex2", []<class T>(T a) { return std::exp2(a); });
  add(forms, "lg2", []<class T>(T a) { return std::log2(a); });
  add(forms, "sin", []<class T>(T a) { return std::sin(a); });
  add(forms, "cos", []<class T>(T a) { return std::cos(a); });
  add(forms, "tanh", []<class T>(T a) { return std::tanh(a); });
}

void add_comparisons(Forms& forms) {
  add(forms, "setp.eq", []<class T>(T a, T b) { return a == b; });
  add(forms, "setp.ne", []<class T>(T a, T b) { return a < b || a > b; });
  add(forms, "setp.lt", []<class T>(T a, T b) { return a < b; });
  add(forms, "setp.le", []<class T>(T a, T b) { return a <= b; });
  add(forms, "setp.gt", []<class T>(T a, T b) { return a > b; });
  add(forms, "setp.ge", []<class T>(T a, T b) { return a >= b; });
  add(forms, "setp.equ", []<class T>(T a, T b) { return !(a < b) && !(a > b); });
  add(forms, "setp.neu", []<class T>(T a, T b) { return a != b; });
  add(forms, "setp.ltu", []<class T>(T a, T b) { return !(a >= b); });
  add(forms, "setp.leu", []<class T>(T a, T b) { return !(a > b); });
  add(forms, "setp.gtu", []<class T>(T a, T b) { return !(a <= b); });
  add(forms, "setp.geu", []<class T>(T a, T b) { return !(a < b); });
  add(forms, "setp.num", []<class T>(T a, T b) { return !std::isunordered(a, b); });
  add(forms, "setp.nan", []<class T>(T a, T b) { return std::isunordered(a, b); });
  add(forms, "testp.finite", []<class T>(T a) { return std::isfinite(a); });
  add(forms, "testp.infinite", []<class T>(T a) { return std::isinf(a); });
  add(forms, "testp.number", []<class T>(T a) { return !std::isnan(a); });
  add(forms, "testp.notanumber", []<class T>(T a) { return std::isnan(a); });
}

/// These are no PTX, but the steps that modifiers stand for.
void add_modifiers(Forms& forms) {
  add(forms, "flush", []<class T>(T a) { return is_subnormal(a) ? std::copysign(T(0), a) : a; });
  add(forms, "saturate", []<class T>(T a) { return a > 0 ? std::min(a, T(1)) : T(0); });
  add(forms, "rni", []<class T>(T a) { return std::rint(a); });
  add(forms, "rzi", []<class T>(T a) { return std::trunc(a); });
  add(forms, "rmi", []<class T>(T a) { return std::floor(a); });
  add(forms, "rpi", []<class T>(T a) { return std::ceil(a); });
}

}  // namespace

void add_float_forms(Forms& forms) {
  add_arithmetic(forms);
  add_functions(forms);
  add_comparisons(forms);
  add_modifiers(forms);
}

}  // namespace simulator
