#include <algorithm>

#include "base/check.h"
#include "formats/npy.h"
#include "runtime/strided.h"
#include "runtime/target.h"
#include "serving/loaded_program.h"
#include "serving/ports.h"
#include "serving/program_file.h"
#include "tilestitch/profile.h"
#include "tilestitch/stats.h"
#include "tools/benchmark_json.h"
#include "tools/inputs.h"

namespace tilestitch::tools {
namespace {

/// Enough for the dashboard to tell the noise.
constexpr int kDefaultRepeat = 9;

/// Runs with other sizes or options are other benchmarks.
std::string benchmark_name(const EntryArguments& which, const EntryPoint& entry,
                           const std::vector<Tensor>& inputs, const Settings& settings) {
  return fmt::format(
      "{}/{}/{}/{},threads={},tune={}{}{}{}{}{}{}",
      std::filesystem::path(which.path).stem().string(), entry.name(), join(inputs, " ", describe),
      settings.target, usable_threads(settings.threads), settings.tune,
      settings.freeze ? "" : ",unfrozen",
      settings.precision == Precision::full ? "" : "," + to_string(settings.precision),
      settings.skip_padding ? ",skip_padding" : "", settings.tf32 ? ",tf32" : "",
      settings.cuda_graphs ? ",cuda_graphs" : "", settings.deterministic ? ",deterministic" : "");
}

std::string first_elements(const Tensor& tensor) {
  constexpr std::int64_t kShown = 6;
  std::string text;
  for (std::int64_t i = 0; i < std::min(tensor.numel(), kShown); ++i) {
    const Number it = read_element(tensor.raw_data(), tensor.dtype(), i);
    text += is_float(tensor.dtype()) ? fmt::format(" {:.5g}", as_double(it))
                                     : fmt::format(" {}", std::get<std::int64_t>(it));
  }
  return tensor.numel() > kShown ? text + " ..." : text;
}

void expect_can_hold(const std::string& path, std::size_t outputs) {
  if (path.empty() || path.ends_with(".safetensors")) return;
  if (!path.ends_with(".npy")) {
    if (!is_stream(path)) fail("--output {}: it must end in .safetensors or .npy", path);
  } else if (outputs != 1) {
    fail("--output {}: a .npy file holds one array, not {}; use .safetensors", path, outputs);
  }
}

void expect_nothing_overwritten(const EntryArguments& which, const RunArguments& arguments) {
  const NamedPath trace{"--trace", arguments.trace};
  const NamedPath json{"--json", arguments.json};
  expect_distinct_files({{"--output", arguments.output}, trace, json},
                        files_of_program(which.path));
  // The results may replace an input, to be the next run's.
  for (const std::string& it : arguments.inputs)
    expect_distinct_files({trace, json}, {{"an input", parse_input(it).path}});
}

void write_outputs(const std::string& path, const ir::Graph& graph,
                   const std::vector<Tensor>& outputs) {
  if (path.ends_with(".npy")) return formats::write_npy(path, outputs.front());
  formats::NamedTensors named;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    named[output_name(graph, i)] = outputs[i];
    named.emplace(numbered_output(i), outputs[i]);
  }
  AtomicFile file(path);
  formats::write_safetensors(file, named);
  file.publish();
}

}  // namespace

void run(const EntryArguments& which, const RunArguments& arguments, const Options& options) {
  const Stopwatch since_start;
  const detail::LoadedProgram program(which.path, options);
  const EntryPoint& entry = program.entry(which.entry);
  expect_nothing_overwritten(which, arguments);
  expect_can_hold(arguments.output, entry.graph().outputs.size());
  const std::vector<Tensor> inputs = inputs_for(entry, arguments.inputs, which.dims);
  const std::vector<Tensor> outputs = program.run(which.entry, inputs, program.new_state(), {});
  const double first = since_start.seconds();
  if (!arguments.output.empty()) write_outputs(arguments.output, entry.graph(), outputs);

  std::FILE* console = stream_for_messages({arguments.output, arguments.trace, arguments.json});
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    fmt::print(console, "{}: {}{}\n", visible(output_name(entry.graph(), i)), describe(outputs[i]),
               first_elements(outputs[i]));
  }
  fmt::print(console, "first result after {:.1f} ms, with {} kernel(s) compiled\n", 1e3 * first,
             stats().kernels_compiled);

  const auto time_a_call = [&] {
    const State state = program.new_state();
    const Stopwatch stopwatch;
    program.run(which.entry, inputs, state,
                {});  // Its results come to the host, so it waits for a GPU.
    return 1e3 * stopwatch.seconds();
  };
  const int repeat =
      arguments.repeat == 0 && !arguments.json.empty() ? kDefaultRepeat : arguments.repeat;
  const Settings settings = detail::settings_for_loading(options);
  Timing timing{benchmark_name(which, entry, inputs, settings), find_target(settings.target).device,
                std::vector<double>(repeat)};
  std::ranges::generate(timing.milliseconds, time_a_call);
  if (std::vector<double> times = timing.milliseconds; !times.empty()) {
    std::ranges::sort(times);
    fmt::print(console, "{} more call(s): median {:.4g} ms, from {:.4g} to {:.4g}\n", times.size(),
               times[times.size() / 2], times.front(), times.back());
  }
  if (arguments.profile || !arguments.trace.empty()) {
    Profile profile;
    time_a_call();
    profile.stop();
    if (arguments.profile) {
      timing.kernels = profile.kernels();
      fmt::print(console, "{}", profile.table(timing.limits.emplace(measure_limits(options))));
    }
    if (!arguments.trace.empty()) save_file(arguments.trace, profile.chrome_trace());
  }
  if (!arguments.json.empty()) save_file(arguments.json, benchmark_json(timing));
}

}  // namespace tilestitch::tools
