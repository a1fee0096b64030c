#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"
#include "tilestitch/error.h"

// Telling files apart by their content, so that a refusal can say what a file is instead.
namespace tilestitch {

enum class FileFormat : std::uint8_t { graph, safetensors, npy, manifest, bundle, onnx, foreign };

/// Whether the content starts as files of that format do. `foreign` is any known one that we do not
/// read.
bool looks_like(std::string_view content, FileFormat format);

/// If the content is known to be something else, throws UserError with what it is and what to do.
void refuse_other_format(const std::string& path, std::string_view content, FileFormat wanted);
[[noreturn]] void refuse_file(const std::string& path, std::string_view content, FileFormat wanted,
                              const UserError& cause);

/// What `parse` makes of the file's Bytes. Throws UserError with the path and the cause.
template <class Parse>
auto parse_file(const std::string& path, const Bytes& file, FileFormat format, const Parse& parse) {
  try {
    return parse(file);
  } catch (const UserError& error) {
    refuse_file(path, file.view, format, error);
  }
}

}  // namespace tilestitch
