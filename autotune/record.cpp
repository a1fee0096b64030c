#include "autotune/record.h"

#include <charconv>
#include <sstream>

#include "base/text.h"

namespace tilestitch::autotune {
namespace {

constexpr std::string_view kHeader = "tilestitch tuning 1";

}  // namespace

std::string to_string(const TuningRecord& record) {
  std::string text = fmt::format("{}\n{} {}\n{} {}\n", kHeader, record.cpu, record.threads,
                                 record.level, record.best);
  for (const auto& [config, seconds] : record.seconds)
    text += fmt::format("{} {}\n", config, seconds);
  return text;
}

std::optional<TuningRecord> parse_record(const std::string& text) {
  std::istringstream in(text);
  std::string header;
  std::string level;
  TuningRecord record;
  if (!std::getline(in, header) || header != kHeader ||
      !(in >> record.cpu >> record.threads >> level >> record.best)) {
    return std::nullopt;
  }
  record.level = level == "full" ? Tune::full : level == "quick" ? Tune::quick : Tune::off;
  for (std::string config, time; in >> config >> time;) {
    const auto parsed =
        std::from_chars(time.data(), time.data() + time.size(), record.seconds[config]);
    if (parsed.ec != std::errc{}) return std::nullopt;
  }
  return record.seconds.contains(record.best) ? std::optional(record) : std::nullopt;
}

}  // namespace tilestitch::autotune
