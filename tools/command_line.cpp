// The command line. Each subcommand is a function in commands.h.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>
#include <sstream>

#include "base/settings.h"
#include "base/text.h"
#include "serving/program_file.h"
#include "tools/commands.h"
#include "tools/outputs.h"

namespace tilestitch::tools {
namespace {

constexpr int kBadUsage = 2;

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", "tilestitch " TILESTITCH_VERSION);
    add_warm();
    add_run();
    add_quantize();
    add_convert();
    add_explain();
    add(app_, "info", "Show the CPU, any GPU, the libraries found and the cache", kCacheOptions)
        .callback([this] { info(options_); });
    add_cache();
  }

  int execute(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      std::ostringstream help;
      status_ = app_.exit(error, help, std::cerr) == 0 ? 0 : kBadUsage;
      fmt::print("{}", help.str());
    }
    return status_;
  }

 private:
  static constexpr std::string_view kCacheOptions = "cache_";

  /// It gets a flag for each of the library's options whose name starts with `prefix`.
  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& meaning,
                std::string_view prefix = "") {
    CLI::App& command = *parent.add_subcommand(name, meaning);
    for (const OptionHelp& option : describe_options()) {
      if (!option.name.starts_with(prefix) || (name == "warm" && option.name == "target")) continue;
      add_option(command, option)->group("Library options");
    }
    return command;
  }

  CLI::Option* add_option(CLI::App& command, const OptionHelp& option) {
    std::string flag = "--" + option.name;
    std::ranges::replace(flag, '_', '-');
    const auto set = [this, option](const std::string& text) {
      set_option(options_, option.name, text);
    };
    return command.add_option_function<std::string>(flag, set, option.meaning);
  }

  /// One value for each use, so that it does not swallow the paths after it.
  static void add_repeatable(CLI::App& command, const char* flag, Words& words,
                             const char* meaning) {
    command.add_option(flag, words, meaning)->allow_extra_args(false);
  }

  void add_entry_arguments(CLI::App& command) {
    command.add_option("graph", entry_.path, "A .tsg or .onnx file")->required();
    command.add_option("--entry", entry_.entry, "The entry point, if there are several");
    add_repeatable(command, "--dim", entry_.dims, "A size, such as batch=8");
  }

  void add_mesh(CLI::App& command) {
    command.add_option("--mesh", warming_.mesh.shape, "Shard the program over a mesh, such as 2x4");
    add_repeatable(command, "--place", warming_.mesh.placed,
                   "How tensors lie on it: '*.up.weight=R,S(0)'");
  }

  void add_warm() {
    CLI::App& command = add(app_, "warm", "Compile and tune ahead of time, into the cache");
    command
        .add_option("paths", warming_.paths,
                    "Graphs (.tsg or .onnx), manifests (.toml) and records (folders)")
        ->required();
    add_repeatable(command, "--dim", warming_.dims,
                   "Sizes to tune for: batch=1,8,32 or length=16..512 or n=8..32:8");
    add_repeatable(command, "--target", warming_.targets,
                   "host, cuda, or such as x86-64-v3 or sm_90; several may be given");
    add_mesh(command);
    command.add_option("--budget", warming_.budget, "Tune for about this long: 90s, 10m or 2h");
    command.add_flag("--check", warming_.check,
                     "Only list what is missing, and fail if anything is");
    command.add_flag("--json", warming_.json, "Print the summary as JSON");
    command.callback([this] { status_ = warm(warming_, options_); });
  }

  void add_run() {
    CLI::App& command = add(app_, "run", "Run a saved program, and time it");
    add_entry_arguments(command);
    add_repeatable(command, "--input", running_.inputs,
                   "x.npy, name=x.npy or inputs.safetensors; the others are random");
    command.add_option("--output", running_.output,
                       "Write the results to a .safetensors or .npy file");
    command.add_option("--repeat", running_.repeat, "Time this many more calls")
        ->check(CLI::Range(0, 1 << 30));
    command.add_flag("--profile", running_.profile, "Print each kernel's time");
    command.add_option("--trace", running_.trace, "Write a Chrome trace to this file");
    command.add_option("--json", running_.json,
                       "Write the times to this file, as Google Benchmark does");
    command.callback([this] { run(entry_, running_, options_); });
  }

  void add_quantize() {
    CLI::App& command =
        add(app_, "quantize", "Save a program with its weights stored small", kCacheOptions);
    command.add_option("graph", entry_.path, "A .tsg or .onnx file")->required();
    command.add_option("destination", quantizing_.destination, "The .tsg file to write")
        ->required();
    add_option(command, {"precision", "bf16, int8 (the default) or int4"});
    add_repeatable(command, "--input", quantizing_.inputs,
                   "x.npy, name=x.npy or inputs.safetensors; each full set is one sample");
    command.add_option("--entry", entry_.entry, "The entry point that takes the samples");
    command.add_option("--max-error", quantizing_.max_error,
                       "Choose the fastest mix of precisions within this relative error");
    add_option(command, {"threads", "The threads to work with, and to time layers on; 0 for all"});
    command.callback([this] { quantize(entry_, quantizing_, options_); });
  }

  void add_convert() {
    CLI::App& command = *app_.add_subcommand("convert", "Save an ONNX model as a program");
    command.add_option("model", entry_.path, "An .onnx file")->required();
    command.add_option("destination", file_, "The .tsg file to write")->required();
    command.callback([this] { convert_program(entry_.path, file_); });
  }

  void add_explain() {
    CLI::App& command = add(app_, "explain", "Show the subgraphs, kernels and configs of a graph");
    add_entry_arguments(command);
    command.add_option("--picture", file_,
                       "Draw the plan: a .dot file, or with Graphviz .svg, .png or .pdf");
    add_mesh(command);
    command.callback([this] { explain(entry_, warming_.mesh, file_, options_); });
  }

  void add_cache() {
    CLI::App& cache = *app_.add_subcommand("cache", "Look after the cache")->require_subcommand(1);
    add(cache, "list", "List the entries, the most recently used first", kCacheOptions)
        .callback([this] { list_cache(options_); });
    add(cache, "verify", "Check every entry, and fail if one is damaged", kCacheOptions)
        .callback([this] { status_ = verify_cache(removes_, options_); })
        ->add_flag("--remove", removes_, "Remove the damaged ones from the writable folder");
    add(cache, "prune", "Remove the least recently used entries", kCacheOptions)
        .callback([this] { prune_cache_to(mebibytes_, options_); })
        ->add_option("--to", mebibytes_, "The MiB to keep; by default the cache's size")
        ->check(CLI::Range(0, 1 << 30));
    CLI::App& pack = add(cache, "pack", "Put the cache into one file", kCacheOptions);
    pack.add_option("file", file_, "The bundle to write")->required();
    pack.add_flag("--with-weights", with_weights_, "Include the packed weights");
    pack.callback([this] { pack_cache(file_, with_weights_, options_); });
    add(cache, "unpack", "Add a bundle's entries to the cache", kCacheOptions)
        .callback([this] { unpack_cache(file_, options_); })
        ->add_option("file", file_, "The bundle to read")
        ->required();
  }

  CLI::App app_{"Warms up, runs, quantises and explains saved Tilestitch programs", "tilestitch"};
  Options options_;
  WarmArguments warming_;
  EntryArguments entry_;
  RunArguments running_;
  QuantizeArguments quantizing_;
  std::string file_;
  std::optional<int> mebibytes_;
  bool removes_ = false;
  bool with_weights_ = false;
  int status_ = 0;
};

}  // namespace

int execute(int argc, const char* const* argv) {
  reserve_standard_streams();
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond the limit then fails as on a full disk.
  try {
    const int status = CommandLine().execute(argc, argv);
    finish_standard_output();
    return status;
  } catch (const std::exception& error) {
    // The error of a failed print does not say which stream it was.
    const char* subject = std::ferror(stdout) != 0 ? "standard output: " : "";
    std::fflush(stdout);
    std::fprintf(stderr, "tilestitch: error: %s%s\n", subject, error.what());
    return 1;
  }
}

}  // namespace tilestitch::tools
