#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>

#include "base/limits.h"
#include "base/number.h"
#include "formats/stored_tensor.h"

namespace tilestitch::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// In the order of DType. NumPy has no bf16.
constexpr std::array<std::string_view, 10> kDTypes{"|b1", "|u1", "|i1", "<i2", "<i4",
                                                   "<i8", "<f2", "",    "<f4", "<f8"};

/// The header is a Python dict. This is the text of one value, from after `open` up to `close`.
std::string field(std::string_view header, std::string_view key, char open, char close) {
  const std::size_t start = header.find(open, header.find(':', header.find(key)));
  if (start == std::string_view::npos) fail("its header has no '{}'", key);
  return std::string(header.substr(start + 1, header.find(close, start + 1) - start - 1));
}

Sizes shape_in(std::string_view header) {
  std::string text = field(header, "shape", '(', ')');
  std::ranges::replace(text, ',', ' ');
  Sizes shape;
  std::istringstream in(text);
  for (std::int64_t size = 0; in >> size;) {
    shape.push_back(size);
    limits::kRank.expect(std::ssize(shape));
  }
  if (!in.eof()) fail("its shape is not a list of sizes");
  return shape;
}

Tensor parse(const Bytes& file) {
  if (!file.view.starts_with(kMagic) || file.view.size() < 12) fail("it is not a .npy file");
  const int version = static_cast<unsigned char>(file.view[kMagic.size()]);
  if (version < 1 || version > 3) fail("its format version is {}, not 1, 2 or 3", version);
  const std::size_t start = version == 1 ? 10 : 12;
  std::uint32_t length = 0;
  std::memcpy(&length, &file.view[8], start - 8);
  if (start + length > file.view.size()) fail("it is cut short");
  limits::kHeaderBytes.expect(length);
  const std::string_view header = file.view.substr(start, length);

  const std::string code = field(header, "descr", '\'', '\'');
  const auto position = std::ranges::find(kDTypes, code) - kDTypes.begin();
  if (code.empty() || position == kDTypes.size()) fail("the dtype '{}' is not supported", code);
  const auto dtype = static_cast<DType>(position);
  Sizes shape = shape_in(header);
  const Bytes data = file.part(start + length);
  if (bytes_for(shape, dtype) != std::ssize(data.view)) {
    fail("its {} bytes do not hold {}{}", data.view.size(), dtype, bracketed(shape));
  }
  if (field(header, "fortran_order", ':', ',').find("True") == std::string::npos) {
    return tensor_over(data, dtype, shape);
  }
  const Tensor turned = tensor_over(data, dtype, {shape.rbegin(), shape.rend()});
  return Tensor::borrow(turned.raw_data(), dtype, shape,
                        {turned.strides().rbegin(), turned.strides().rend()}, turned.owner());
}

}  // namespace

Tensor read_npy(const std::string& path) {
  const Bytes file = load_file(path);
  try {
    return parse(file).clone();
  } catch (const UserError& error) {
    fail("{}: {}", path, error.what());
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const std::string_view code = kDTypes.at(static_cast<std::size_t>(tensor.dtype()));
  if (code.empty()) fail("{}: a .npy file cannot hold {}", path, tensor.dtype());
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", code,
                  join(tensor.shape(), " ", [](auto size) { return fmt::format("{},", size); }));
  const auto length = static_cast<std::uint16_t>(round_up(std::ssize(header) + 11, 64) - 10);
  header.resize(length - 1, ' ');
  Draft file(path);
  file.write(kMagic);
  file.write({"\1\0", 2});
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(header + '\n');
  file.write(bytes_of_elements(tensor).view);
  file.publish();
}

}  // namespace tilestitch::formats
