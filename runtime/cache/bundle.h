#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/cache/entry.h"

namespace tilestitch {

/// Cache entries in one file, each with its header. docs/cache.md has the format.
using Bundle = std::map<EntryName, Bytes>;

/// Throws UserError if it is no whole bundle. It does not look into the entries.
Bundle read_bundle(const std::string& path);
/// The same, but a file that has not changed is read only once while anybody holds it.
std::shared_ptr<const Bundle> shared_bundle(const std::string& path);

void write_bundle(const std::string& path, const Bundle& entries, bool is_private = false);

}  // namespace tilestitch
