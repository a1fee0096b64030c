#include "tools/manifest.h"

#include "base/file_formats.h"
#include "base/limits.h"
#include "base/settings.h"
#include "runtime/target.h"
#include "tools/toml.h"

namespace tilestitch::tools {
namespace {

constexpr int kFormatVersion = 1;

/// Runs `read`, and adds this place in the file to any error that it throws.
template <class Read>
void at(const toml::source_region& place, const Read& read) {
  try {
    read();
  } catch (const UserError& error) {
    throw toml::parse_error(error.what(), place);
  }
}

/// Passes `take` the value, or each item of an array, as the text that a flag would have for it.
template <class Take>
void for_each_word(const toml::node& node, const Take& take) {
  if (const toml::array* items = node.as_array()) {
    at(node.source(), [&] { items->empty() ? fail("the list is empty") : void(); });
    for (const toml::node& item : *items) for_each_word(item, take);
    return;
  }
  at(node.source(), [&] {
    if (node.is_string()) return take(node.ref<std::string>());
    if (node.is_integer()) return take(std::to_string(node.ref<std::int64_t>()));
    if (node.is_boolean()) return take(node.ref<bool>() ? "true" : "false");
    fail("expected a string, a whole number, true or false");
  });
}

/// `total` counts the sizes of the whole manifest, as a range stands for thousands.
SizeLists read_dims(const toml::node& node, std::int64_t& total) {
  if (!node.is_table()) fail("'dims' must be a table, such as {{ batch = [1, 8] }}");
  SizeLists dims;
  for (const auto& [name, sizes] : *node.as_table()) {
    Sizes& all = dims[std::string(name)];
    for_each_word(sizes, [&](const std::string& word) {
      const Sizes more = parse_sizes(word);
      limits::kManifestSizes.expect(total += std::ssize(more));
      all.insert(all.end(), more.begin(), more.end());
    });
  }
  return dims;
}

void read_field(std::string_view key, const toml::node& value, GraphRequest& request,
                std::int64_t& sizes) {
  if (key == "path") {
    if (!value.is_string()) fail("'path' must be a string");
    request.path = value.ref<std::string>();
  } else if (key == "dims") {
    request.dims = read_dims(value, sizes);
  } else if (key == "targets") {
    for_each_word(
        value, [&](const std::string& name) { find_target(request.targets.emplace_back(name)); });
  } else if (key == "tune" || key == "freeze" || key == "precision" || key == "skip_padding") {
    if (value.is_array()) fail("'{}' takes one value", key);
    for_each_word(value, [&](const std::string& word) { set_option(request.options, key, word); });
  } else if (key == "recorded") {
    if (!value.is_boolean()) fail("'recorded' must be true or false");
    request.is_recorded = value.ref<bool>();
  } else {
    fail(
        "unknown key '{}'; the keys are: path, dims, targets, tune, freeze, precision, "
        "skip_padding, recorded",
        key);
  }
}

void expect_version(const toml::table& root) {
  const toml::node* version = root.get("version");
  at(version != nullptr ? version->source() : root.source(), [&] {
    if (version == nullptr || !version->is_integer())
      fail("a manifest starts with 'version = {}', a number without quotes", kFormatVersion);
    if (version->ref<std::int64_t>() == kFormatVersion) return;
    fail("the format version is {}, but this release reads only {}", version->ref<std::int64_t>(),
         kFormatVersion);
  });
}

std::vector<GraphRequest> read_requests(const toml::table& root) {
  expect_version(root);
  for (const auto& item : root) {
    if (item.first == "version" || (item.first == "graph" && item.second.is_array_of_tables()))
      continue;
    at(item.first.source(), [&] { fail("expected [[graph]], but found '{}'", item.first.str()); });
  }
  at(root.source(), [&] { root.contains("graph") ? void() : fail("it has no [[graph]]"); });
  std::vector<GraphRequest> requests;
  std::int64_t sizes = 0;
  for (const toml::node& graph : *root.get_as<toml::array>("graph")) {
    GraphRequest& request = requests.emplace_back();
    for (const auto& item : *graph.as_table()) {
      at(item.first.source(), [&] { read_field(item.first, item.second, request, sizes); });
    }
    at(graph.source(), [&] { request.path.empty() ? fail("this graph has no 'path'") : void(); });
  }
  return requests;
}

/// The position just past the string that starts at `start`.
std::size_t end_of_string(std::string_view text, std::size_t start) {
  const char quote = text[start];
  const std::string marks(text.substr(start).starts_with(std::string(3, quote)) ? 3 : 1, quote);
  std::size_t at = start + marks.size();
  while (at < text.size() && !text.substr(at).starts_with(marks))
    at += text[at] == '\\' && quote == '"' ? 2 : 1;
  return text.find_first_not_of(quote, at);
}

/// toml++ limits the nesting of values but not of dotted keys, and recurses through both.
toml::table parse_bounded(std::string_view text) {
  std::size_t at = 0;
  const auto expect = [&](const limits::Limit& limit, std::int64_t count) {
    if (count <= limit.most) return;
    const auto line = static_cast<toml::source_index>(std::ranges::count(text.substr(0, at), '\n'));
    throw toml::parse_error(limit.refusal().c_str(), toml::source_position{line + 1, 1});
  };
  expect(limits::kManifestBytes, std::ssize(text));
  for (int parts = 1; (at = text.find_first_of("\"'#.=,\n", at)) != std::string_view::npos;) {
    switch (text[at]) {
      case '"':
      case '\'': at = end_of_string(text, at); continue;
      case '#': at = text.find('\n', at); continue;
      case '.': expect(limits::kNesting, ++parts); break;
      default: parts = 1;
    }
    ++at;
  }
  return toml::parse(text);
}

}  // namespace

std::vector<GraphRequest> read_manifest(const std::filesystem::path& path) {
  const Bytes text = load_file(path);
  try {
    std::vector<GraphRequest> requests = read_requests(parse_bounded(text.view));
    for (GraphRequest& request : requests) request.path = path.parent_path() / request.path;
    return requests;
  } catch (const toml::parse_error& error) {
    const auto [line, column] = error.source().begin;
    refuse_other_format(path, text.view, FileFormat::manifest);
    fail("{}: line {}, column {}: {}", path.string(), line, column, error.description());
  }
}

}  // namespace tilestitch::tools
