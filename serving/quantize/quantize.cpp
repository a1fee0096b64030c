#include "serving/quantize/quantize.h"

#include <cmath>

#include "base/progress.h"
#include "serving/loaded_program.h"
#include "serving/program_file.h"
#include "serving/quantize/search.h"

namespace tilestitch::quantization {
namespace {

namespace fs = std::filesystem;

void expect_sensible(const Request& request, Precision precision) {
  if (precision < Precision::bf16)
    fail("the precision is '{}', but weights are stored in bf16, int8 or int4", precision);
  if (!request.max_error) return;
  if (std::isnan(*request.max_error) || *request.max_error < 0)
    fail("the most error allowed is {}, but must be 0 or more, such as 0.01", *request.max_error);
  if (request.samples.empty()) fail("a limit on the error needs samples to measure it on");
}

Outcome choose_mix(const Model& model, const Request& request, Precision lowest, Jit& jit) {
  const auto all_in = [&](Precision precision) {
    Mix mix;
    for (const Layer& layer : model.layers) mix.push_back(store(layer, precision, jit));
    return mix;
  };
  if (request.samples.empty()) return {all_in(lowest)};
  const Trials trials(model, request, jit);
  const Mix smallest = lowest == Precision::int4 ? trials.rounded_to_int4() : all_in(lowest);
  if (!request.max_error)
    return {smallest, trials.error_of(smallest), trials.blame(smallest, true).results};
  std::vector<Mix> candidates;
  for (const Precision it : {Precision::full, Precision::bf16, Precision::int8}) {
    if (it < lowest) candidates.push_back(all_in(it));
  }
  candidates.push_back(smallest);
  return fastest_within(*request.max_error, candidates, trials);
}

void save_mix(const fs::path& path, const Model& model, const Mix& mix) {
  std::list<Draft> drafts;
  std::vector<UnsavedEntry> entries;
  for (const auto& [name, graph] : model.entries) {
    const Draft& draft = drafts.emplace_back(with_mix(model, graph, mix));
    UnsavedEntry& entry = entries.emplace_back(UnsavedEntry{name, &draft.graph, {}});
    for (const Value& input : draft.graph.inputs()) {
      const Role role = role_of(input);
      if (role != Role::weight && role != Role::state) continue;
      entry.held[draft.graph.position_of(input)] =
          (role == Role::weight ? draft.weights : model.state).at(name_of(input));
    }
  }
  write_program(path, entries);
}

std::int64_t bytes_of_program(const fs::path& path) {
  std::vector<fs::path> files = weight_files_of(path);
  files.push_back(path);
  std::int64_t total = 0;
  for (const fs::path& it : files) {
    std::error_code missing;
    const auto bytes = static_cast<std::int64_t>(file_size(it, missing));
    if (!missing) total += bytes;
  }
  return total;
}

}  // namespace

Report quantize(const fs::path& source, const fs::path& destination, const Request& request,
                Options options) {
  const Precision precision = options.precision.value_or(Precision::int8);
  expect_sensible(request, precision);
  expect_place_of_its_own(source, destination);
  const Activity activity("quantising");
  // The graphs that it runs say their own precision, and are too many to tune or to record.
  options.precision = Precision::full;
  options.skip_padding = false;
  options.tune = Tune::off;
  options.target = "host";
  options.record = "";
  Jit jit(detail::settings_for_loading(options));
  const Model model(source, options);
  if (!request.entry.empty()) choose_entry(model.entries, request.entry, &ir::Entry::name);

  const auto [mix, error, errors] = choose_mix(model, request, precision, jit);
  save_mix(destination, model, mix);
  Report report{bytes_of_program(source), bytes_of_program(destination), error};
  for (int i = 0; i < std::ssize(mix); ++i) {
    report.layers.push_back({model.layers[i].name, mix[i].precision, mix[i].bytes(),
                             errors.contains(i) ? std::optional(errors.at(i)) : std::nullopt});
  }
  std::ranges::stable_sort(report.layers, std::greater{}, &Report::Layer::error);
  return report;
}

}  // namespace tilestitch::quantization
