#include <cmath>

#include "tests/support/harness.h"

namespace tilestitch::test {

TEST_CASE("every 16-bit float survives reading and writing") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    int changed = 0;
    for (int pattern = 0; pattern <= 0xFFFF; ++pattern) {
      const auto bits = static_cast<std::uint16_t>(pattern);
      const Number value = read_element(&bits, dtype, 0);
      std::uint16_t written = 0;
      write_element(&written, dtype, 0, value);
      if (written != bits && !std::isnan(as_double(value))) ++changed;
    }
    CHECK(changed == 0);
  }
}

TEST_CASE("conversions round to even, overflow and wrap") {
  CHECK(as_double(convert(257.0, DType::bf16)) == 256);
  CHECK(as_double(convert(259.0, DType::bf16)) == 260);
  CHECK(as_double(convert(65519.0, DType::f16)) == 65504);
  CHECK(std::isinf(as_double(convert(65520.0, DType::f16))));
  CHECK(as_double(convert(std::int64_t{300}, DType::u8)) == 44);
  CHECK(as_double(convert(-2.9, DType::i32)) == -2);
  CHECK(convert(1e30, DType::i32) == lowest(DType::i32));
}

TEST_CASE("types promote as in PyTorch") {
  CHECK(promote(DType::u8, DType::i8) == DType::i16);
  CHECK(promote(DType::f16, DType::bf16) == DType::f32);
  CHECK(promote(DType::i64, DType::f16) == DType::f16);
  CHECK(promote(DType::boolean, DType::u8) == DType::u8);
}

}  // namespace tilestitch::test
