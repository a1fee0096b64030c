#pragma once

#include <optional>
#include <string>

#include "base/files.h"

// Entries are machine code, so only what nobody but this user or root can write is read.
namespace tilestitch {

/// Why this folder or file cannot be trusted or read, and what to do about it.
std::optional<std::string> reason_to_distrust(const std::string& path);

/// A file that is missing has neither.
struct Inspected {
  std::optional<Bytes> bytes{};
  std::optional<std::string> refusal{};
};

/// It judges the file that it has opened, so none can be swapped in meanwhile.
Inspected load_if_trusted(const std::string& path);

/// Packed weights are private, as their source may be. After this call, those that the process
/// stores can be read by whoever can read `source`. It is for commands that fill a cache for
/// others.
void share_packed_weights_like(const std::string& source);
mode_t mode_of_packed_weights();

}  // namespace tilestitch
