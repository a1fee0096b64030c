#include "base/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "base/check.h"

namespace tilestitch {
namespace {

/// The one list of options.
template <class Visit>
void for_each_option(Visit visit) {
  visit("tune", &Options::tune, &Settings::tune);
  visit("freeze", &Options::freeze, &Settings::freeze);
  visit("fallback", &Options::fallback, &Settings::fallback);
  visit("compile", &Options::compile, &Settings::compile);
  visit("min_ops", &Options::min_ops, &Settings::min_ops);
  visit("target", &Options::target, &Settings::target);
  visit("threads", &Options::threads, &Settings::threads);
  visit("cache_dir", &Options::cache_dir, &Settings::cache_dir);
  visit("cache_size", &Options::cache_size, &Settings::cache_size);
  visit("cache_layers", &Options::cache_layers, &Settings::cache_layers);
  visit("dump", &Options::dump, &Settings::dump);
}

std::string uppercase(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return upper;
}

template <class T>
T choose(std::string_view source, std::string_view text,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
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
  if (const std::string root = variable("XDG_CACHE_HOME"); !root.empty()) {
    return root + "/tilestitch";
  }
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/tilestitch";
}

}  // namespace

void set_option(Options& options, std::string_view name, std::string_view text) {
  std::vector<std::string_view> names;
  for_each_option([&](std::string_view known, auto option, auto /*setting*/) {
    names.push_back(known);
    if (known == name) parse(fmt::format("option '{}'", name), text, (options.*option).emplace());
  });
  if (std::ranges::find(names, name) == names.end()) {
    fail("unknown option '{}'; the options are: {}", name, join(names));
  }
}

Settings resolve(const Options& options) {
  Settings settings;
  for_each_option([&](std::string_view name, auto option, auto setting) {
    const std::string source = "TILESTITCH_" + uppercase(name);
    if (const auto& given = options.*option) {
      settings.*setting = *given;
    } else if (const std::string text = variable(source); !text.empty()) {
      parse(source, text, settings.*setting);
    }
  });
  for (const auto& [name, value] :
       {std::pair("threads", settings.threads), std::pair("cache_size", settings.cache_size)}) {
    if (value < 0) fail("option '{}' is {}, but must be 0 or more", name, value);
  }
  if (settings.cache_dir.empty()) settings.cache_dir = default_cache_dir();
  return settings;
}

}  // namespace tilestitch
