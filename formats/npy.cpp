#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/atomic_file.h"
#include "base/file_formats.h"
#include "base/limits.h"
#include "base/number.h"
#include "formats/npy_header.h"
#include "formats/stored_tensor.h"

namespace tilestitch::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

void swap_bytes(const Tensor& dense) {
  const std::size_t width = size_of(dense.dtype());
  char* element = static_cast<char*>(dense.raw_data());
  for (std::int64_t left = dense.numel(); left > 0; --left, element += width)
    std::reverse(element, element + width);
}

Tensor view_of(const Bytes& data, const NpyHeader& header) {
  const Sizes& shape = header.shape;
  if (!header.is_column_major) return tensor_over(data, header.dtype, shape);
  const Tensor transposed = tensor_over(data, header.dtype, {shape.rbegin(), shape.rend()});
  return Tensor::borrow(transposed.raw_data(), header.dtype, shape,
                        {transposed.strides().rbegin(), transposed.strides().rend()},
                        transposed.owner());
}

Tensor parse_npy(const Bytes& file) {
  if (!file.view.starts_with(kMagic) || file.view.size() < 12) fail("it is not a .npy file");
  const int version = static_cast<unsigned char>(file.view[kMagic.size()]);
  if (version < 1 || version > 3) fail("its format version is {}, not 1, 2 or 3", version);
  const std::size_t start = version == 1 ? 10 : 12;
  std::uint32_t length = 0;
  std::memcpy(&length, &file.view[8], start - 8);
  if (start + length > file.view.size()) fail("it is cut short");
  limits::kHeaderBytes.expect(length);

  const NpyHeader header = parse_npy_header(file.view.substr(start, length));
  const Bytes data = file.part(start + length);
  if (bytes_for(header.shape, header.dtype) != std::ssize(data.view)) {
    fail("its {} bytes do not hold {}{}", data.view.size(), header.dtype, bracketed(header.shape));
  }
  Tensor tensor = view_of(data, header).clone();
  if (header.is_big_endian) swap_bytes(tensor);
  return tensor;
}

}  // namespace

Tensor read_npy(const std::string& path) {
  return parse_file(path, load_file(path), FileFormat::npy, parse_npy);
}

void write_npy(const std::string& path, const Tensor& tensor) {
  if (tensor.dtype() == DType::bf16)
    fail("{}: a .npy file cannot hold bf16; use .safetensors", path);
  std::string header = print_npy_header(tensor.dtype(), tensor.shape());
  const auto length = static_cast<std::uint16_t>(round_up(std::ssize(header) + 11, 64) - 10);
  header.resize(length - 1, ' ');
  AtomicFile file(path);
  file.write(kMagic);
  file.write({"\1\0", 2});
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(header + '\n');
  file.write(bytes_of_elements(tensor).view);
  file.publish();
}

}  // namespace tilestitch::formats
