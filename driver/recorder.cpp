#include "driver/recorder.h"

#include <bit>
#include <filesystem>

#include "base/atomic_file.h"
#include "base/logging.h"
#include "base/text.h"
#include "compiler/ir/text.h"
#include "compiler/ops/whole.h"
#include "tilestitch/error.h"

namespace tilestitch {

Recorder::Recorder(const ir::Graph& graph, const Digest& family, Settings settings)
    : settings_(std::move(settings)), stem_(to_string(family)) {
  for (const auto& [name, typical] : graph.symbols) {
    if (!graph.measured.contains(name)) given_symbols_.push_back(name);
  }
  write_once(stem_ + ".tsg", to_string(ops::decompose(graph)));
}

void Recorder::note(const Bindings& symbols) {
  const std::string magnitudes = join(given_symbols_, " ", [&](const std::string& name) {
    return std::bit_width(static_cast<std::uint64_t>(symbols.at(name)));
  });
  if (const std::scoped_lock lock(mutex_); !noted_.insert(magnitudes).second) return;
  const std::string dims = join(given_symbols_, ", ", [&](const std::string& name) {
    return fmt::format("{} = {}", name, symbols.at(name));
  });
  // Defaults are left out, so that releases without these options can read the record.
  std::string options = settings_.precision == Precision::full
                            ? ""
                            : fmt::format("precision = \"{}\"\n", settings_.precision);
  if (settings_.skip_padding) options += "skip_padding = true\n";
  write_once(fmt::format("{}-{:.8}.toml", stem_, digest({magnitudes, to_string(settings_.tune)})),
             fmt::format("version = 1\n\n[[graph]]\npath = \"{}.tsg\"\nrecorded = true\n"
                         "freeze = {}\n{}tune = \"{}\"\ndims = {{ {} }}\n",
                         stem_, settings_.freeze, options, settings_.tune, dims));
}

void Recorder::write_once(const std::string& file, const std::string& text) const {
  const std::filesystem::path folder = settings_.record;
  std::error_code ignored;  // Writing the file reports it.
  std::filesystem::create_directories(folder, ignored);
  try {
    if (!std::filesystem::exists(folder / file, ignored)) save_file(folder / file, text);
  } catch (const UserError& error) {
    warn_once("record " + settings_.record, fmt::format("nothing is recorded: {}", error.what()),
              settings_.log);
  }
}

}  // namespace tilestitch
