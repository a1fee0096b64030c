#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/file_formats.h"
#include "base/limits.h"
#include "base/number.h"
#include "formats/stored_tensor.h"
#include "runtime/memory.h"

namespace tilestitch::formats {
namespace {

using Json = nlohmann::json;

/// In the order of DType.
constexpr std::array<std::string_view, 10> kDTypes{"BOOL", "U8",  "I8",   "I16", "I32",
                                                   "I64",  "F16", "BF16", "F32", "F64"};
constexpr std::string_view kMetadata = "__metadata__";

Sizes whole_numbers(const Json& list) {
  const auto is_whole = [](const Json& it) { return it.is_number_unsigned(); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_whole)) {
    fail("its shape and its offsets must be lists of whole numbers");
  }
  return list.get<Sizes>();
}

Tensor tensor_from(const Json& description, const Bytes& data) {
  const auto& name = description.at("dtype").get_ref<const std::string&>();
  const auto position = std::ranges::find(kDTypes, name) - kDTypes.begin();
  if (position == kDTypes.size())
    fail("the dtype {} is not supported; cast it to one of {}", name, join(kDTypes));
  const auto dtype = static_cast<DType>(position);
  const Sizes shape = whole_numbers(description.at("shape"));
  limits::kRank.expect(std::ssize(shape));
  const Sizes range = whole_numbers(description.at("data_offsets"));
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] ||
      bytes_for(shape, dtype) != range[1] - range[0]) {
    fail("the bytes {} do not hold {}{}", bracketed(range), dtype, bracketed(shape));
  }
  if (range[1] > std::ssize(data.view)) fail("the file is cut short before its end");
  return tensor_over(data.part(range[0], range[1] - range[0]), dtype, shape);
}

std::int64_t size_in_file(const Tensor& tensor) {
  return tensor.numel() * bytes_of(tensor.dtype());
}

/// A parsed list or object takes far more memory than its two brackets, so they are counted first.
Json parse_header(std::string_view text) {
  limits::kHeaderBytes.expect(std::ssize(text));
  constexpr int kBracketsForEachTensor = 4;  // Its own three, and one to spare for its name.
  const auto opens = [](char c) { return c == '{' || c == '['; };
  limits::kTensors.expect(std::ranges::count_if(text, opens) / kBracketsForEachTensor);
  return Json::parse(text, nullptr, false);
}

NamedTensors parse_safetensors(const Bytes& file) {
  std::uint64_t length = 0;
  const bool has_length = file.view.size() >= sizeof length;
  if (has_length) std::memcpy(&length, file.view.data(), sizeof length);
  const bool fits = has_length && length <= file.view.size() - sizeof length;
  const Json header = fits ? parse_header(file.view.substr(sizeof length, length)) : Json();
  if (!header.is_object()) fail("it is not a safetensors file, or is cut short");
  const Bytes data = file.part(sizeof length + length);
  NamedTensors tensors;
  std::int64_t bytes = 0;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadata) continue;
    try {
      bytes += size_in_file(tensors[item.key()] = tensor_from(item.value(), data));
    } catch (const std::exception& error) {
      fail("the tensor '{}': {}", item.key(), error.what());
    }
    // Misaligned tensors are copied, so a small file of overlapping ones could exhaust the memory.
    if (bytes > std::ssize(data.view)) fail("its tensors overlap");
  }
  limits::kTensors.expect(std::ssize(tensors));
  return tensors;
}

}  // namespace

NamedTensors read_safetensors(const std::string& path) {
  return parse_file(path, load_file(path), FileFormat::safetensors, parse_safetensors);
}

void write_safetensors(AtomicFile& file, const NamedTensors& tensors) {
  // The format allows no padding. To keep tensors aligned, those whose size is a multiple of
  // kAlignment go first, and the others follow from the widest dtype down.
  std::vector<std::pair<std::string, Tensor>> order(tensors.begin(), tensors.end());
  std::ranges::stable_sort(order, std::greater{}, [](const auto& named) {
    return size_in_file(named.second) % kAlignment == 0 ? kAlignment
                                                        : bytes_of(named.second.dtype());
  });
  Json header = Json::object();
  std::int64_t offset = 0;
  for (const auto& [name, tensor] : order) {
    if (name == kMetadata) fail("a tensor cannot be named '{}'", name);
    header[name] = {{"dtype", kDTypes.at(static_cast<std::size_t>(tensor.dtype()))},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + size_in_file(tensor)}}};
    offset += size_in_file(tensor);
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    fail("the names of tensors must be UTF-8");
  }
  const std::int64_t length = round_up(std::ssize(text) + 8, kAlignment) - 8;
  limits::kTensors.expect(std::ssize(tensors));
  limits::kHeaderBytes.expect(length);
  text.resize(length, ' ');
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(text);
  for (const auto& [name, tensor] : order) file.write(bytes_of_elements(tensor).view);
}

}  // namespace tilestitch::formats
