#pragma once

#include <filesystem>
#include <optional>

#include "tilestitch/options.h"
#include "tools/dims.h"

namespace tilestitch::tools {

/// One graph to warm. What it leaves empty comes from the command line.
struct GraphRequest {
  std::filesystem::path path;
  SizeLists dims{};
  std::vector<std::string> targets{};
  Options options{};
  /// A running program wrote it, so it is compiled as it is, and has no weights.
  bool is_recorded = false;
};

/// A malformed one throws UserError with the file, the line, the column and the cause.
std::vector<GraphRequest> read_manifest(const std::filesystem::path& path);

}  // namespace tilestitch::tools
