// Arithmetic, against the host's.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>

#include "tests/support.h"

namespace simulator::test {
namespace {

// clang-format off
#define FLOAT_EXPRESSIONS(X)                                                                    \
  X(exp(x)) X(exp2(x)) X(expm1(x)) X(log(x)) X(log2(x)) X(log10(x)) X(log1p(x)) X(sin(x))       \
  X(cos(x)) X(tan(x)) X(asin(x)) X(acos(x)) X(atan(x)) X(sinh(x)) X(cosh(x)) X(tanh(x))         \
  X(asinh(x)) X(acosh(x)) X(atanh(x)) X(erf(x)) X(erfc(x)) X(lgamma(x)) X(tgamma(x)) X(sqrt(x)) \
  X(cbrt(x)) X(rint(x)) X(round(x)) X(floor(x)) X(ceil(x)) X(trunc(x)) X(pow(x, y))             \
  X(fmod(x, y)) X(remainder(x, y)) X(atan2(x, y)) X(hypot(x, y)) X(copysign(x, y))              \
  X(nextafter(x, y)) X(fmin(x, y)) X(fmax(x, y)) X(x / y) X(x < y) X(x != y) X(!(x >= y))
#define INTEGER_EXPRESSIONS(X)                                                                  \
  X(x / y) X(x % y) X(x / 7) X(x % 10) X(x >> (y & 7)) X(x & ~y) X(x ^ y) X(x < y ? x : y)      \
  X(x >= y) X(1ULL * x * y) X(1ULL * x << (y & 63)) X(x >> 3 & 15) X((signed char)x)            \
  X((unsigned short)x) X((long long)(float(x) / 4)) X((long long)(double(x) / 4))
#define AS_DEVICE_CODE(expression) "*out++ = " #expression ";"
#define AS_CASE(expression) \
  {#expression, [](T x, [[maybe_unused]] T y) { return Out(expression); }},
// clang-format on

template <class T, class Out>
struct Case {
  const char* text;
  Out (*expected)(T, T);
};

std::string kernel_for(const std::string& type, const std::string& out, const std::string& body) {
  return "using T = " + type + "; KERNEL compute(const T* values, " + out + "* out, int stride) {" +
         "T x = values[threadIdx.x], y = values[blockIdx.x];" +
         "out += (blockIdx.x * blockDim.x + threadIdx.x) * stride;" + body + "}";
}

/// Tries each case on each pair of values.
template <class T, class Out, class Agree>
void check_cases(const std::string& source, const std::vector<Case<T, Out>>& cases,
                 const std::vector<T>& values, Agree agree) {
  const auto count = unsigned(values.size());
  const size_t total = cases.size() * count * count;
  const CUdeviceptr out = allocate(total * sizeof(Out));
  must(Module(source).run("compute", {count, count}, upload(values), out, int(cases.size())));
  const std::vector<Out> results = download<Out>(out, total);
  int wrong = 0;
  for (size_t i = 0; i < total && wrong < 20; ++i) {
    const Case<T, Out>& it = cases[i % cases.size()];
    const T x = values[i / cases.size() % count];
    const T y = values[i / cases.size() / count];
    if (agree(results[i], it.expected(x, y))) continue;
    UNSCOPED_INFO(it.text << " of " << +x << " and " << +y << " is " << results[i] << ", not "
                          << it.expected(x, y));
    ++wrong;
  }
  CHECK(wrong == 0);
}

template <class T>
void check_floats(const std::string& type) {
  using namespace std;
  using Out = T;
  using Limits = numeric_limits<T>;
  const vector<T> values = {0,
                            -0.0,
                            0.3,
                            -0.75,
                            1,
                            -1,
                            2.5,
                            -3.5,
                            7,
                            20.25,
                            -80.5,
                            12345.678,
                            1e-6,
                            3e22,
                            Limits::min() / 8,
                            Limits::infinity(),
                            -Limits::infinity(),
                            Limits::quiet_NaN()};
  check_cases<T, T>(kernel_for(type, type, FLOAT_EXPRESSIONS(AS_DEVICE_CODE)),
                    {FLOAT_EXPRESSIONS(AS_CASE)}, values, [](T actual, T expected) {
                      if (!isfinite(expected))
                        return actual == expected || (isnan(actual) && isnan(expected));
                      return abs(actual - expected) <=
                             16 * Limits::epsilon() * max(abs(expected), Limits::min());
                    });
}

template <class T>
void check_integers(const std::string& type) {
  using Out = long long;
  const std::vector<T> values = {
      1, 2, 7, 100, T(-3), T(-77), T(0x123456789ABCDEF1), std::numeric_limits<T>::max() - 1};
  check_cases<T, Out>(kernel_for(type, "long long", INTEGER_EXPRESSIONS(AS_DEVICE_CODE)),
                      {INTEGER_EXPRESSIONS(AS_CASE)}, values, std::equal_to<>{});
}

}  // namespace

TEST_CASE_METHOD(OnGpu, "libdevice's functions agree with the host's", "[instructions]") {
  check_floats<float>("float");
  check_floats<double>("double");
}

TEST_CASE_METHOD(OnGpu, "integers of each width agree with the host's", "[instructions]") {
  check_integers<std::int8_t>("signed char");
  check_integers<std::uint16_t>("unsigned short");
  check_integers<std::int32_t>("int");
  check_integers<std::int64_t>("long long");
  check_integers<std::uint64_t>("unsigned long long");
}

TEST_CASE_METHOD(OnGpu, "single instructions give the bits that the ISA defines",
                 "[instructions]") {
  // Each leaves its result in r, or in h if that has 16 bits.
  const std::vector<std::pair<std::string, std::uint32_t>> cases = {
      {"cvt.rn.f16.f32 h, 0f3F801000", 0x3C00},  // Ties go to even.
      {"cvt.rn.f16.f32 h, 0f3F803000", 0x3C02},
      {"cvt.rp.f16.f32 h, 0f3F800001", 0x3C01},
      {"cvt.rm.f16.f32 h, 0fBF800001", 0xBC01},
      {"cvt.rn.f16.f32 h, 0f477FF000", 0x7C00},  // 65520 overflows,
      {"cvt.rz.f16.f32 h, 0f4F000000", 0x7BFF},  // but nothing does towards zero.
      {"cvt.rn.f16.f32 h, 0fFF800000", 0xFC00},
      {"cvt.rn.f16.f32 h, 0f34400000", 0x0003},
      {"cvt.rn.f16.f32 h, 0fFFC00000", 0x7FFF},
      {"cvt.rn.f16.s32 h, -2", 0xC000},
      {"cvt.rn.bf16.f32 h, 0f3F818000", 0x3F82},
      {"cvt.rn.bf16.f32 h, 0f7F7FFFFF", 0x7F80},
      {"cvt.rn.bf16x2.f32 r, 0f3F800000, 0f40000000", 0x3F804000},
      {"mov.b16 h, 0x8003; cvt.f32.f16 r, h", 0xB4400000},
      {"mov.b16 h, 0x7C00; cvt.f32.f16 r, h", 0x7F800000},
      {"mov.b32 r, 0x3C004000; fma.rn.f16x2 r, r, r, r", 0x40004600},
      {"cvt.rna.tf32.f32 r, 0f3F801000", 0x3F802000},
      {"cvt.rzi.s32.f32 r, 0f5F000000", 0x7FFFFFFF},
      {"cvt.rzi.u32.f32 r, 0fBF800000", 0},
      {"cvt.rmi.s32.f32 r, 0fBFC00000", 0xFFFFFFFE},
      {"cvt.rz.f32.u32 r, 0xFFFFFFFF", 0x4F7FFFFF},
      {"add.rp.f32 r, 0f3F800000, 0f00000001", 0x3F800001},
      {"add.rp.ftz.f32 r, 0f3F800000, 0f00000001", 0x3F800000},
      {"add.sat.f32 r, 0f3F800000, 0f3F800000", 0x3F800000},
      {"min.f32 r, 0f00000000, 0f80000000", 0x80000000},
      {"shl.b32 r, 1, 32", 0},
      {"shr.s32 r, -8, 40", 0xFFFFFFFF},
      {"bfe.s32 r, 0xF80, 4, 8", 0xFFFFFFF8},
      {"bfi.b32 r, 0xAB, 0x11111111, 8, 8", 0x1111AB11},
      {"prmt.b32 r, 0x33221180, 0x77665544, 0x8741", 0xFF774411},
      {"lop3.b32 r, 0xF0, 0xCC, 0xAA, 0x1A", 0x1A},
      {"shf.r.wrap.b32 r, 0x10, 3, 36", 0x30000001},
      {"brev.b32 r, 6", 0x60000000},
      {"bfind.s32 r, -9", 3},
      {"sub.cc.u32 r, 1, 2; subc.u32 r, 9, 3", 5},
  };
  std::string source = "KERNEL compute(unsigned* out) {";
  for (const auto& [code, bits] : cases) {
    const bool is_narrow = code.find(" r,") == std::string::npos;
    source += "asm volatile(\"{.reg .b16 h; .reg .b32 r; " + code;
    source += is_narrow ? "; cvt.u32.u16 %0, h;}\"" : "; mov.b32 %0, r;}\"";
    source += " : \"=r\"(*out++));";
  }
  const CUdeviceptr out = allocate(4 * cases.size());
  must(Module(source + "}").run("compute", {1, 1}, out));
  const auto results = download<std::uint32_t>(out, cases.size());
  for (size_t i = 0; i < cases.size(); ++i) {
    INFO(cases[i].first);
    CHECK(results[i] == cases[i].second);
  }
}

}  // namespace simulator::test
