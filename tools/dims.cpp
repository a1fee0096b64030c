#include "tools/dims.h"

#include <algorithm>
#include <charconv>

#include "base/check.h"

namespace tilestitch::tools {
namespace {

constexpr std::int64_t kLargestSize = std::int64_t{1} << 31;
constexpr std::size_t kMostCombinations = 4096;
constexpr std::int64_t kGrowth = 4;

std::int64_t parse_size(std::string_view text) {
  text = trimmed(text);
  std::int64_t size = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (end != text.end() || size < 0 || size > kLargestSize) {
    fail("'{}' is not a size, from 0 to {}", text, kLargestSize);
  }
  return size;
}

void add_range(std::string_view text, Sizes& sizes) {
  const std::size_t dots = text.find("..");
  if (dots == std::string_view::npos) return sizes.push_back(parse_size(text));
  const std::size_t colon = text.find(':', dots);
  const bool has_step = colon != std::string_view::npos;
  const std::int64_t first = parse_size(text.substr(0, dots));
  const std::int64_t last = parse_size(text.substr(0, colon).substr(dots + 2));
  const std::int64_t step = has_step ? parse_size(text.substr(colon + 1)) : 1;
  if (last < first || step == 0) fail("the range '{}' must go upwards", text);
  for (auto size = first; size < last;
       size = std::max(size + step, has_step ? 0 : size * kGrowth)) {
    sizes.push_back(size);
    if (sizes.size() > kMostCombinations) fail("'{}' has over {} sizes", text, kMostCombinations);
  }
  sizes.push_back(last);
}

}  // namespace

Sizes parse_sizes(std::string_view text) {
  Sizes sizes;
  for (const std::string_view range : split(text, ',')) add_range(range, sizes);
  return sizes;
}

SizeLists parse_dims(const std::vector<std::string>& flags) {
  SizeLists dims;
  for (const std::string& flag : flags) {
    const std::size_t equals = flag.find('=');
    try {
      if (equals == std::string::npos) fail("it must be a name, '=' and sizes");
      Sizes& sizes = dims[std::string(trimmed(std::string_view(flag).substr(0, equals)))];
      std::ranges::copy(parse_sizes(flag.substr(equals + 1)), std::back_inserter(sizes));
    } catch (const UserError& error) {
      fail("--dim {}: {}", flag, error.what());
    }
  }
  return dims;
}

std::vector<Bindings> combinations(const SizeLists& dims, const ir::Graph& graph) {
  std::vector<Bindings> all(1);
  for (const auto& [name, sizes] : dims) {
    if (!graph.symbols.contains(name)) continue;
    std::vector<Bindings> longer;
    for (Bindings& point : all) {
      for (const std::int64_t size : std::set(sizes.begin(), sizes.end())) {
        point[name] = size;
        longer.push_back(point);
      }
      if (longer.size() > kMostCombinations)
        fail("the sizes make over {} combinations", kMostCombinations);
    }
    all = std::move(longer);
  }
  return all;
}

Bindings single_sizes(const std::vector<std::string>& flags, const ir::Graph& graph) {
  Bindings point = graph.symbols;
  for (const auto& [name, sizes] : parse_dims(flags)) {
    if (!point.contains(name)) refuse_unknown_size(name, point);
    if (sizes.size() != 1) fail("--dim {} takes one size here, not {}", name, sizes.size());
    point[name] = sizes.front();
  }
  return point;
}

void refuse_unknown_size(const std::string& name, const Bindings& known) {
  if (known.empty()) fail("there is no size named '{}': all sizes are constant", name);
  fail("there is no size named '{}'; the sizes are: {}", name,
       join(known, ", ", [](const auto& it) { return it.first; }));
}

}  // namespace tilestitch::tools
