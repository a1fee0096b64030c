#include "base/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <utility>

#include "base/check.h"

namespace tilestitch {
namespace {

/// The one list of options.
template <class Visit>
void for_each_option(Visit visit) {
  using O = Options;
  using S = Settings;
  visit("tune", &O::tune, &S::tune, "off, quick or full");
  visit("freeze", &O::freeze, &S::freeze, "true or false: fold and pack the weights once");
  visit("precision", &O::precision, &S::precision, "full, high, bf16, int8 or int4, for products");
  visit("skip_padding", &O::skip_padding, &S::skip_padding,
        "true or false: leave out the positions that a mask hides");
  visit("fallback", &O::fallback, &S::fallback, "allow or error, for operators not lowered");
  visit("compile", &O::compile, &S::compile, "allow or error, for kernels not in the cache");
  visit("min_ops", &O::min_ops, &S::min_ops, "the fewest operators in a traced subgraph");
  visit("target", &O::target, &S::target,
        "host, cuda, or an instruction set such as x86-64-v3 or sm_90");
  visit("tf32", &O::tf32, &S::tf32, "true or false: a GPU may multiply f32 as TF32");
  visit("cuda_graphs", &O::cuda_graphs, &S::cuda_graphs, "true or false: replay a GPU's launches");
  visit("deterministic", &O::deterministic, &S::deterministic,
        "true or false: results repeat bit for bit");
  visit("threads", &O::threads, &S::threads, "the most threads for one call; 0 for all");
  visit("jobs", &O::jobs, &S::jobs, "the most kernels to compile at once; 0 follows threads");
  visit("timeout", &O::timeout, &S::timeout, "the most seconds to wait for other ranks");
  visit("cache_dir", &O::cache_dir, &S::cache_dir, "the cache's folder");
  visit("cache_size", &O::cache_size, &S::cache_size, "the cache's most MiB; 0 for no limit");
  visit("cache_layers", &O::cache_layers, &S::cache_layers, "read-only caches, parted by ':'");
  visit("dump", &O::dump, &S::dump, "a folder for the output of each stage");
  visit("record", &O::record, &S::record, "a folder for the graphs and sizes that are met");
}

std::string uppercase(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return upper;
}

constexpr std::pair<std::string_view, Precision> kPrecisions[]{{"full", Precision::full},
                                                               {"high", Precision::high},
                                                               {"bf16", Precision::bf16},
                                                               {"int8", Precision::int8},
                                                               {"int4", Precision::int4}};

template <class T, std::size_t Count>
T choose(std::string_view source, std::string_view text,
         const std::pair<std::string_view, T> (&choices)[Count]) {
  for (const auto& [spelling, value] : choices) {
    if (uppercase(spelling) == uppercase(text)) return value;
  }
  fail("{} is '{}', but must be one of: {}", source, text,
       join(choices, ", ", [](const auto& choice) { return choice.first; }));
}

void parse(std::string_view source, std::string_view text, Tune& out) {
  out = choose<Tune>(source, text,
                     {{"off", Tune::off}, {"quick", Tune::quick}, {"full", Tune::full}});
}

void parse(std::string_view source, std::string_view text, Precision& out) {
  out = choose<Precision>(source, text, kPrecisions);
}

void parse(std::string_view source, std::string_view text, Policy& out) {
  out = choose<Policy>(source, text, {{"allow", Policy::allow}, {"error", Policy::error}});
}

void parse(std::string_view source, std::string_view text, bool& out) {
  out = choose<bool>(source, text, {{"true", true}, {"false", false}, {"1", true}, {"0", false}});
}

void parse(std::string_view source, std::string_view text, int& out) {
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, out);
  if (error != std::errc{} || end != last || out < 0) {
    fail("{} is '{}', but must be a whole number, 0 or more", source, text);
  }
}

void parse(std::string_view /*source*/, std::string_view text, std::string& out) { out = text; }

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

std::string default_cache_dir() {
  // The XDG specification has a relative path ignored.
  if (const std::string root = variable("XDG_CACHE_HOME"); root.starts_with('/')) {
    return root + "/tilestitch";
  }
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/tilestitch";
}

}  // namespace

std::string to_string(Tune level) {
  return level == Tune::full ? "full" : level == Tune::quick ? "quick" : "off";
}

std::string to_string(Precision precision) {
  return std::string(kPrecisions[static_cast<int>(precision)].first);
}

std::vector<OptionHelp> describe_options() {
  std::vector<OptionHelp> all;
  for_each_option([&](const char* name, auto /*option*/, auto /*setting*/, const char* meaning) {
    all.push_back({name, meaning});
  });
  return all;
}

void set_option(Options& options, std::string_view name, std::string_view text) {
  std::vector<std::string_view> names;
  for_each_option([&](std::string_view known, auto option, auto /*setting*/, auto /*meaning*/) {
    names.push_back(known);
    if (known == name) parse(fmt::format("option '{}'", name), text, (options.*option).emplace());
  });
  if (std::ranges::find(names, name) == names.end()) {
    fail("unknown option '{}'; the options are: {}", name, join(names));
  }
}

Settings resolve(const Options& options, Settings defaults) {
  Settings settings = std::move(defaults);
  for_each_option([&](std::string_view name, auto option, auto setting, auto /*meaning*/) {
    const std::string source = "TILESTITCH_" + uppercase(name);
    if (const auto& given = options.*option) {
      settings.*setting = *given;
    } else if (const std::string text = variable(source); !text.empty()) {
      parse(source, text, settings.*setting);
    }
  });
  for (const auto& [name, value] :
       {std::pair("threads", settings.threads), std::pair("jobs", settings.jobs),
        std::pair("cache_size", settings.cache_size)}) {
    if (value < 0) fail("option '{}' is {}, but must be 0 or more", name, value);
  }
  if (settings.timeout < 1) fail("option 'timeout' is {}, but must be 1 or more", settings.timeout);
  // A measurement picks the order of sums, and the next one may pick another.
  if (settings.deterministic && !options.tune && variable("TILESTITCH_TUNE").empty())
    settings.tune = Tune::off;
  if (quantizes(settings.precision)) {
    if (options.freeze == false)
      fail("precision '{}' quantises the weights once, so 'freeze' cannot be false",
           settings.precision);
    settings.freeze = true;
  }
  if (settings.cache_dir.empty()) settings.cache_dir = default_cache_dir();
  settings.log = options.log;
  return settings;
}

}  // namespace tilestitch
