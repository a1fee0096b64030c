#pragma once

#include "frontends/onnx/model.h"

namespace tilestitch::onnx {

/// Reads the `TensorProto` messages of one file, and maps each file of external data once.
class TensorReader {
 public:
  TensorReader(std::filesystem::path path, Bytes file)
      : path_(std::move(path)), file_(std::move(file)) {}

  /// A tensor of a type that we cannot hold gets no data.
  StoredTensor read(std::string_view message);
  std::vector<std::filesystem::path> external_files() const;

 private:
  using Settings = std::map<std::string, std::string, std::less<>>;

  Bytes external_data(const Settings& settings);
  std::filesystem::path checked_location(const std::string& location) const;

  std::filesystem::path path_;
  Bytes file_;
  std::map<std::filesystem::path, Bytes> external_;
};

}  // namespace tilestitch::onnx
