#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tilestitch/options.h"

namespace tilestitch {

/// Options with every gap filled.
struct Settings {
  Tune tune = Tune::quick;
  bool freeze = false;
  Precision precision = Precision::full;
  bool skip_padding = false;
  Policy fallback = Policy::allow;
  Policy compile = Policy::allow;
  int min_ops = 1;
  std::string target = "host";
  bool tf32 = false;
  bool cuda_graphs = false;
  bool deterministic = false;
  int threads = 0;
  int jobs = 0;
  int timeout = 300;
  std::string cache_dir;  ///< Empty when the environment names no home: nothing is cached.
  int cache_size = 1024;
  std::string cache_layers;
  std::string dump;
  std::string record;
  LogSink log;
};

inline bool quantizes(Precision precision) { return precision >= Precision::int8; }

struct OptionHelp {
  std::string name;
  std::string meaning;
};

std::vector<OptionHelp> describe_options();

/// Sets the option called `name` from its spelling as a variable or a flag.
void set_option(Options& options, std::string_view name, std::string_view text);

/// Fills the gaps in `options` from the environment, and then from `defaults`.
Settings resolve(const Options& options, Settings defaults = {});

}  // namespace tilestitch
