#include <algorithm>
#include <map>
#include <ranges>

#include "base/text.h"
#include "serving/quantize/quantize.h"

namespace tilestitch::quantization {
namespace {

std::string size_text(std::int64_t bytes) {
  const auto count = static_cast<double>(bytes);
  return count < 1e6 ? fmt::format("{:.1f} kB", count / 1e3)
                     : fmt::format("{:.1f} MB", count / 1e6);
}

}  // namespace

std::string to_string(const Report& report) {
  constexpr int kMostShown = 8;
  std::map<Precision, int> counts;
  for (const Report::Layer& it : report.layers) ++counts[it.precision];
  const auto count_text = [](const auto& it) {
    return fmt::format("{} in {}", it.second, it.first);
  };
  std::string text = fmt::format(
      "size: {}, from {}\nlayers: {}", size_text(report.bytes_after),
      size_text(report.bytes_before),
      counts.empty() ? "none is large enough to quantise" : join(counts, ", ", count_text));
  if (!report.error) return text;
  text += fmt::format("\nerror on the samples: {:.3g}", *report.error);
  for (const Report::Layer& it : report.layers | std::views::take(kMostShown)) {
    if (it.error.value_or(0) == 0) break;
    if (&it == report.layers.data()) text += "\nthe worst layers, with the error that each causes:";
    text += fmt::format("\n  {:<9.3g} {}  {}", *it.error, it.precision, visible(it.name));
  }
  return text;
}

}  // namespace tilestitch::quantization
