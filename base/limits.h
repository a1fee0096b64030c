#pragma once

#include <cstdint>
#include <string_view>

#include "base/check.h"

// What input may ask for. Each is far above real models, and docs/limits.md lists them.
namespace tilestitch::limits {

struct Limit {
  std::int64_t most;
  std::string_view of_what;

  void expect(std::int64_t count) const {
    if (count > most) fail("{}", refusal());
  }
  std::string refusal() const {
    return fmt::format("the limit of {} {} is exceeded", most, of_what);
  }
};

constexpr Limit kGraphBytes{256 << 20, "bytes in a graph file"};
constexpr Limit kOnnxBytes{std::int64_t{1} << 31, "bytes in an ONNX file, without external data"};
constexpr Limit kEntries{4096, "entry points"};
constexpr Limit kNodes{1'000'000, "nodes"};
constexpr Limit kUnrolled{1024, "iterations of a loop that must be unrolled"};
constexpr Limit kNesting{64, "levels of nesting"};
constexpr Limit kRank{64, "axes in a tensor"};
constexpr Limit kElements{std::int64_t{1} << 48, "elements in a tensor"};
constexpr Limit kListed{1 << 22, "items in a list or a constant"};
constexpr Limit kAtoms{1024, "symbols and functions in a size"};
constexpr Limit kTerms{4096, "terms in a product of sizes"};
constexpr Limit kHeaderBytes{16 << 20, "bytes in the header of a tensor file"};
constexpr Limit kTensors{100'000, "tensors in a file"};
constexpr Limit kManifestBytes{1 << 20, "bytes in a manifest"};
constexpr Limit kManifestSizes{1 << 20, "sizes in a manifest"};

}  // namespace tilestitch::limits
