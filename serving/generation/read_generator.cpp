#include "serving/generation/format.h"

namespace tilestitch::generation {
namespace {

/// The text with only this entry. Other lines stay as blank ones, so that errors keep their places.
std::optional<std::string> only_entry(std::string_view text, const std::string& name) {
  constexpr std::string_view kOpening = "\nentry \"";
  const std::size_t start = text.find(fmt::format("{}{}\"", kOpening, name));
  if (start == std::string_view::npos) return std::nullopt;
  const std::size_t header = text.find(kOpening);
  std::string kept(text.substr(0, header));
  kept.append(std::ranges::count(text.substr(header, start - header), '\n'), '\n');
  return kept.append(text.substr(start, text.find(kOpening, start + 1) - start));
}

std::vector<ir::Value> arguments_in(const ir::Entry& entry) {
  std::vector<ir::Value> inputs = entry.graph.inputs();
  std::erase_if(inputs, [](ir::Value it) { return role_of(it) != Role::argument; });
  return inputs;
}

Description describe_generator(const std::vector<ir::Entry>& first) {
  const auto arguments = first.empty() ? std::vector<ir::Value>{} : arguments_in(first.front());
  if (arguments.empty() || !arguments[0].node->has("generator"))
    fail("it is a saved program, but no generator; see tilestitch.export_generator");
  const ir::Node& marked = *arguments[0].node;
  if (const std::int64_t version = marked.integer("generator"); version != kFormatVersion) {
    fail("the generator's format version is {}, but this release reads only {}", version,
         kFormatVersion);
  }
  const auto expect = [](bool holds) {
    if (!holds) fail("its entry points are not those that export_generator saves");
  };
  const ir::Graph& prefill = first.front().graph;
  Description it;
  it.stop = marked.integers("stop");
  it.start = marked.integers("start");
  for (const ir::Value& cache : arguments) {
    if (!is_cache(cache)) continue;
    expect(cache.rank() == 4 && std::ranges::all_of(cache.shape(), &Sym::is_constant));
    const auto& added = it.caches.emplace_back(
        Description::Cache{cache.dtype(), evaluate(cache.shape(), {}), !is_updated(cache)});
    (added.is_of_source ? it.source_capacity : it.capacity) = added.shape[kSlotsAxis];
  }
  expect(it.capacity > 0 && prefill.outputs.size() == 1 && prefill.outputs[0].rank() == 2 &&
         prefill.outputs[0].size(1).is_constant());
  it.vocabulary = prefill.outputs[0].size(1).evaluate({});
  if (first.size() > 1) {
    const std::vector<ir::Value> of_encode = arguments_in(first.back());
    expect(!of_encode.empty());
    it.source = of_encode.front().type();
  }
  return it;
}

}  // namespace

std::vector<Entry> Description::entries() const {
  std::vector all{Entry::prefill, Entry::decode, Entry::decode_batch};
  if (source) all.push_back(Entry::encode);
  return all;
}

GeneratorFile::GeneratorFile(std::filesystem::path path, Precision precision)
    : path_(std::move(path)), precision_(precision), text_(load_file(path_)) {
  for (const Entry entry : {Entry::prefill, Entry::encode}) {
    if (auto parsed = parse(entry)) first_.push_back(std::move(*parsed));
  }
  // This throws a better error if the file is no program at all.
  if (first_.empty()) parse_program(path_, text_, precision_);
  try {
    description_ = describe_generator(first_);
  } catch (const UserError& error) {
    fail("{}: {}", path_.string(), error.what());
  }
}

ir::Entry GeneratorFile::take(Entry entry) {
  const auto found = std::ranges::find(first_, entry_name(entry), &ir::Entry::name);
  auto taken = found != first_.end() ? std::exchange(*found, {}) : parse(entry);
  if (!taken) fail("{}: the entry point '{}' is missing", path_.string(), entry_name(entry));
  return std::move(*taken);
}

std::optional<ir::Entry> GeneratorFile::parse(Entry entry) const {
  const std::optional<std::string> text = only_entry(text_.view, entry_name(entry));
  if (!text) return std::nullopt;
  return std::move(parse_program(path_, {*text, nullptr}, precision_).front());
}

}  // namespace tilestitch::generation
