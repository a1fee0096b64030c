#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace tilestitch::onnx {

/// The fields of one message, in turn. Those that nobody asks for are skipped.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() {
    if (is_unread_) reader_.skip();
    return is_unread_ = reader_.next();
  }

  // Each of these reads the current field, if that has this number and a fitting wire type.

  std::optional<std::string_view> bytes(std::uint32_t number) {
    if (!takes(number, Wire::length_delimited)) return std::nullopt;
    const protozero::data_view view = reader_.get_view();
    return std::string_view(view.data(), view.size());
  }

  std::optional<std::int64_t> integer(std::uint32_t number) {
    return takes(number, Wire::varint) ? std::optional(reader_.get_int64()) : std::nullopt;
  }

  void text(std::uint32_t number, std::string& text) {
    if (const auto found = bytes(number)) text = *found;
  }

  void texts(std::uint32_t number, std::vector<std::string>& texts) {
    if (const auto found = bytes(number)) texts.emplace_back(*found);
  }

  // Lists of numbers may be packed, or have a field for each.

  void integers(std::uint32_t number, std::vector<std::int64_t>& list) {
    if (takes(number, Wire::varint)) list.push_back(reader_.get_int64());
    if (takes(number, Wire::length_delimited)) append(reader_.get_packed_int64(), list);
  }

  template <class T>
  void floats(std::uint32_t number, std::vector<T>& list) {
    if (takes(number, Wire::fixed32)) list.push_back(reader_.get_float());
    if (takes(number, Wire::length_delimited)) append(reader_.get_packed_float(), list);
  }

  void doubles(std::uint32_t number, std::vector<double>& list) {
    if (takes(number, Wire::fixed64)) list.push_back(reader_.get_double());
    if (takes(number, Wire::length_delimited)) append(reader_.get_packed_double(), list);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool takes(std::uint32_t number, Wire wire) {
    if (!is_unread_ || reader_.tag() != number || reader_.wire_type() != wire) return false;
    is_unread_ = false;
    return true;
  }

  template <class Packed, class T>
  static void append(const Packed& packed, std::vector<T>& list) {
    for (const auto number : packed) list.push_back(number);
  }

  protozero::pbf_reader reader_;
  bool is_unread_ = false;
};

}  // namespace tilestitch::onnx
