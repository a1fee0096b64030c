#pragma once

#include <span>

#include "base/hash.h"
#include "codegen/family.h"

namespace tilestitch::codegen {

using Families = std::span<const std::reference_wrapper<const Family>>;

/// How one back end turns kernels into machine code.
struct Generator {
  Families families;
  /// Any number of threads may call it at once.
  std::string (*compile)(const std::string& source, const Target& target);
  /// Covers the compiler's version and its flags.
  std::string (*compiler_identity)(const Target& target);
  /// Whether an object keeps registers in memory. Null if the compiler does not tell.
  bool (*spills)(std::string_view object) = nullptr;
  /// Whether a cached object must be compiled again for this machine. Null if its key tells.
  bool (*is_too_new)(std::string_view object) = nullptr;
  const char* source_suffix;
  const char* dumped_object_suffix = nullptr;  ///< Null if a dump has no objects.
};

extern const Generator TILESTITCH_BACKENDS;

const Generator& generator_of(const Target& target);

/// The configs of all the families that accept the problem, in the order of the families.
std::vector<Config> config_space(const Problem& problem);

/// Covers all that shapes an object besides its source: the compiler, the target and the kernels'
/// headers.
Digest toolchain_digest(const Target& target);

}  // namespace tilestitch::codegen
