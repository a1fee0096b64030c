#include "frontends/onnx/tensor_reader.h"

#include <algorithm>
#include <charconv>

#include "base/limits.h"
#include "base/number.h"
#include "formats/stored_tensor.h"
#include "frontends/onnx/protobuf.h"

namespace tilestitch::onnx {
namespace {

namespace fs = std::filesystem;

/// The lowest `width` bytes of each number.
template <class T>
Bytes bytes_of_list(const std::vector<T>& numbers, std::size_t width) {
  const auto bytes = std::make_shared<std::string>();
  for (const T& it : numbers)
    bytes->append(reinterpret_cast<const char*>(&it), std::min(width, sizeof(T)));
  return {*bytes, bytes};
}

Tensor tensor_in(const Bytes& bytes, const ElementType& type, const Sizes& shape) {
  limits::kRank.expect(std::ssize(shape));
  const auto count = formats::bytes_for(shape, DType::f64);
  if (!count) fail("it cannot have the shape {}", bracketed(shape));
  const std::int64_t elements = *count / bytes_of(DType::f64);
  limits::kElements.expect(elements);
  const std::int64_t needed = ceil_div(elements * type.bits, 8);
  if (std::ssize(bytes.view) != needed) {
    fail("it has {} bytes, but {}{} takes {}", bytes.view.size(), type.name, bracketed(shape),
         needed);
  }
  if (type.held_as == DType::boolean &&
      std::ranges::any_of(bytes.view, [](char it) { return it != 0 && it != 1; }))
    fail("it has a bool that is neither 0 nor 1");
  if (type.bits < 8) return formats::tensor_over(bytes, DType::u8, {needed});
  const DType same_width = type.bits == 16 ? DType::i16 : DType::i32;
  Tensor data = formats::tensor_over(bytes, type.is_narrow() ? same_width : type.dtype(), shape);
  if (data.raw_data() != bytes.view.data()) release_pages(bytes);
  return data;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

StoredTensor TensorReader::read(std::string_view message) {
  StoredTensor tensor;
  Bytes bytes;
  Sizes integers;
  std::vector<float> floats;
  std::vector<double> doubles;
  Settings external;
  bool is_external = false;
  for (Fields field(message); field.next();) {
    field.integers(1, tensor.shape);
    if (const auto type = field.integer(2)) tensor.type = &element_type(*type);
    field.floats(4, floats);
    for (const int number : {5, 7, 11}) field.integers(number, integers);
    field.text(8, tensor.name);
    if (const auto raw = field.bytes(9)) bytes = {*raw, file_.owner};
    field.doubles(10, doubles);
    if (const auto pair = field.bytes(13)) {
      std::string key;
      std::string value;
      for (Fields part(*pair); part.next();) part.text(1, key), part.text(2, value);
      external[key] = value;
    }
    if (const auto location = field.integer(14)) is_external = location == 1;
  }
  if (!tensor.type->held_as) return tensor;
  try {
    const std::size_t width = ceil_div(tensor.type->bits, 8);
    if (!integers.empty()) bytes = bytes_of_list(integers, width);
    if (!floats.empty()) bytes = bytes_of_list(floats, width);
    if (!doubles.empty()) bytes = bytes_of_list(doubles, width);
    if (is_external) bytes = external_data(external);
    tensor.data = tensor_in(bytes, *tensor.type, tensor.shape);
  } catch (const UserError& error) {
    fail("the tensor '{}': {}", tensor.name, error.what());
  }
  return tensor;
}

std::vector<fs::path> TensorReader::external_files() const {
  std::vector<fs::path> paths;
  paths.reserve(external_.size());
  for (const auto& [path, bytes] : external_) paths.push_back(path);
  return paths;
}

Bytes TensorReader::external_data(const Settings& settings) {
  const auto number = [&](std::string_view key) -> std::optional<std::size_t> {
    const auto found = settings.find(key);
    if (found == settings.end()) return std::nullopt;
    const std::string_view text = found->second;
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc{} || end != text.end()) fail("its {} '{}' is no number", key, text);
    return value;
  };
  if (!settings.contains("location")) fail("its external data has no location");
  const fs::path path = checked_location(settings.at("location"));
  if (!external_.contains(path)) external_[path] = load_file(path);
  const Bytes& file = external_[path];
  const std::size_t size = file.view.size();
  const std::size_t offset = number("offset").value_or(0);
  const std::size_t length = number("length").value_or(size - offset);
  if (offset > size || length > size - offset)
    fail("it lies beyond the end of '{}', which has {} bytes", path.string(), size);
  return file.part(offset, length);
}

/// A model hub's cache has links for both files, to one folder elsewhere. So the data may also lie
/// where the model really is.
fs::path TensorReader::checked_location(const std::string& location) const {
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(fs::absolute(path_, error).parent_path(), error);
  const fs::path path = (folder / location).lexically_normal();
  const fs::path real = fs::weakly_canonical(path, error);
  const bool is_inside =
      lies_in(real, folder) || lies_in(real, fs::canonical(path_, error).parent_path());
  if (!lies_in(path, folder) || !is_inside || location.find('\0') != std::string::npos)
    fail("its external data '{}' lies outside the model's folder", location);
  if (!fs::is_regular_file(real, error))
    fail("its external data '{}' is missing; it must lie beside the model", path.string());
  return real;
}

}  // namespace tilestitch::onnx
