#include "formats/npy_header.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "base/limits.h"

namespace tilestitch::formats {
namespace {

/// What numpy.dtype() takes for each DType on 64-bit Linux, in its order. The first is the usual.
constexpr std::array<std::string_view, 10> kSpellings{
    "b1 ? bool bool_",     "u1 B uint8 ubyte",
    "i1 b int8 byte",      "i2 h int16 short",
    "i4 i int32 intc",     "i8 l q n p int64 int int_ intp long longlong",
    "f2 e float16 half",   "",
    "f4 f float32 single", "f8 d float64 double float"};

[[noreturn]] void refuse_dtype(std::string_view what) {
  fail(
      "{} is not supported; save the array as bool, uint8, int8 to int64 or float16 to float64, "
      "or use safetensors for bfloat16",
      what);
}

void read_descriptor(std::string_view descriptor, NpyHeader& header) {
  const std::string_view code = descriptor.substr(descriptor.find_first_of("<>=|") == 0 ? 1 : 0);
  const auto has_code = [&](std::string_view all) {
    return !code.empty() && std::ranges::count(split(all, ' '), code) > 0;
  };
  const auto position = std::ranges::find_if(kSpellings, has_code) - kSpellings.begin();
  if (position == kSpellings.size()) {
    refuse_dtype(fmt::format("the dtype '{}'{}", visible(descriptor, 20),
                             code.starts_with('O') ? " (Python objects)" : ""));
  }
  header.dtype = static_cast<DType>(position);
  header.is_big_endian = descriptor.starts_with('>');
}

/// Reads the few Python literals that a header can hold.
class LiteralScanner {
 public:
  explicit LiteralScanner(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_blanks();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(fmt::format("'{}'", token));
  }

  /// The last item may have a comma too.
  template <class Read>
  void items(std::string_view open, std::string_view close, const Read& read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    accept("u");  // Python 2 wrote this, and an L after a long integer.
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) refuse("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) refuse("True or False");
    return false;
  }

  std::int64_t size() {
    skip_blanks();
    std::int64_t size = -1;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
    if (size < 0) refuse("a size");
    rest_ = {end, rest_.end()};
    accept("L");
    return size;
  }

 private:
  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("its header should have {} before `{}`", expected, visible(trimmed(rest_), 20));
  }

  std::string_view rest_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  NpyHeader header;
  LiteralScanner in(text);
  std::set<std::string_view> missing{"descr", "fortran_order", "shape"};
  in.items("{", "}", [&] {
    const std::string_view key = in.string();
    if (missing.erase(key) == 0) fail("its header has an extra key '{}'", visible(key, 20));
    in.expect(":");
    if (key == "descr") {
      if (in.accept("[") || in.accept("(")) refuse_dtype("a structured dtype");
      read_descriptor(in.string(), header);
    } else if (key == "fortran_order") {
      header.is_column_major = in.boolean();
    } else {
      in.items("(", ")", [&] {
        header.shape.push_back(in.size());
        limits::kRank.expect(std::ssize(header.shape));
      });
    }
  });
  if (!missing.empty()) fail("its header has no '{}'", *missing.begin());
  return header;
}

std::string print_npy_header(DType dtype, const Sizes& shape) {
  return fmt::format("{{'descr': '{}{:.2}', 'fortran_order': False, 'shape': ({}), }}",
                     size_of(dtype) == 1 ? '|' : '<',
                     kSpellings.at(static_cast<std::size_t>(dtype)),
                     join(shape, " ", [](auto size) { return fmt::format("{},", size); }));
}

}  // namespace tilestitch::formats
