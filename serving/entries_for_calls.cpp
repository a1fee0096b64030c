#include "serving/entries_for_calls.h"

#include <algorithm>

#include "base/logging.h"
#include "formats/stored_tensor.h"
#include "frontends/onnx/import.h"
#include "runtime/strided.h"
#include "serving/program_file.h"

namespace tilestitch {

bool EntriesForCalls::Made::serves(const std::vector<Tensor>& arguments) const {
  return entry->signature().accepts(arguments) && std::ranges::all_of(pinned, [&](const auto& it) {
           return formats::bytes_of_elements(arguments[it.first]).view ==
                  formats::bytes_of_elements(it.second).view;
         });
}

std::shared_ptr<const EntryPoint> EntriesForCalls::entry_for(
    const std::vector<Tensor>& arguments) const {
  constexpr std::size_t kMany = 8;
  constexpr std::size_t kMostKept = 64;
  const std::scoped_lock lock(mutex_);
  for (const Made& it : made_) {
    if (it.serves(arguments)) return it.entry;
  }
  auto [graph, weights, pinned] = onnx::import_model(*model_, arguments);
  write_log(made_.size() + 1 == kMany ? LogLevel::warning : LogLevel::info,
            fmt::format("the ONNX model needs graph number {} for its calls, this one for ({})",
                        made_.size() + 1, join(arguments, ", ", describe)),
            settings_.log);
  const auto entry = std::make_shared<const EntryPoint>(
      ir::Entry{ir::kMainEntry, as_loaded(std::move(graph))}, settings_, weights, frozen_);
  const NoFork publishing;
  if (made_.size() == kMostKept) made_.pop_front();
  made_.push_back({entry, std::move(pinned)});
  return entry;
}

}  // namespace tilestitch
