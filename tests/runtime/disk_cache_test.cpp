#include "runtime/cache/disk_cache.h"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/text.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

DiskCache cache_in(const std::string& folder) { return DiskCache(resolve({.cache_dir = folder})); }

}  // namespace

TEST_CASE("a cache entry comes back whole, or not at all") {
  const TemporaryFolder folder;
  const DiskCache cache = cache_in(folder.path() + "/new/cache");
  const Digest key = digest({"key"});
  const std::string content("two\nlines\0and a zero", 20);
  CHECK_FALSE(cache.read(key, EntryKind::object));
  cache.write(key, EntryKind::object, content);
  CHECK(text_of(cache.read(key, EntryKind::object)) == content);
  CHECK_FALSE(cache.read(key, EntryKind::tuning));

  REQUIRE(folder.files().size() == 1);
  const std::string path = folder.files()[0];
  const std::string good = read_file(path);
  for (std::size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, good.substr(0, i)}) {
      std::ofstream(path) << damaged;
      CHECK_FALSE(cache.read(key, EntryKind::object));
    }
  }
  cache.write(key, EntryKind::object, content);
  CHECK(text_of(cache.read(key, EntryKind::object)) == content);

  const Digest other = digest({"other"});
  std::filesystem::copy(path, folder.path() + "/new/cache/" + to_string(other) + ".object");
  CHECK_FALSE(cache.read(other, EntryKind::object));
}

TEST_CASE("a reader never sees an entry half written") {
  const TemporaryFolder folder;
  const DiskCache cache = cache_in(folder.path());
  const Digest key = digest({"key"});
  const std::string content(1 << 18, 'x');
  cache.write(key, EntryKind::object, content);
  std::atomic<bool> done{false};
  std::jthread writer([&] {
    for (int i = 0; i < 200; ++i) cache.write(key, EntryKind::object, content);
    done = true;
  });
  int misses = 0;
  while (!done) misses += text_of(cache.read(key, EntryKind::object)) == content ? 0 : 1;
  writer.join();
  CHECK(misses == 0);
  CHECK(folder.files().size() == 1);
}

TEST_CASE("a folder that cannot be used or trusted is left alone") {
  const TemporaryFolder folder;
  const Digest key = digest({"key"});
  cache_in(folder.path()).write(key, EntryKind::object, "code");

  const DiskCache inside_a_file = cache_in(folder.files()[0] + "/cache");
  inside_a_file.write(key, EntryKind::object, "code");
  CHECK_FALSE(inside_a_file.read(key, EntryKind::object));

  std::filesystem::permissions(folder.path(), std::filesystem::perms::all);
  CHECK_FALSE(cache_in(folder.path()).read(key, EntryKind::object));
}

TEST_CASE("layers are read in order, and neither written nor trusted blindly") {
  const TemporaryFolder folder;
  const std::string first = folder.path() + "/a b";
  const std::string second = folder.path() + "/é";
  const Digest shared = digest({"shared"});
  const Digest deep = digest({"deep"});
  cache_in(first).write(shared, EntryKind::object, "first");
  cache_in(second).write(shared, EntryKind::object, "second");
  cache_in(second).write(deep, EntryKind::object, "deep");
  const Settings settings =
      resolve({.cache_dir = folder.path() + "/top",
               .cache_layers = fmt::format("{}/missing::{}:{}", folder.path(), first, second)});
  const DiskCache cache(settings);
  CHECK(text_of(cache.read(shared, EntryKind::object)) == "first");
  CHECK(text_of(cache.read(deep, EntryKind::object)) == "deep");
  cache.write(shared, EntryKind::object, "top");
  CHECK(text_of(cache.read(shared, EntryKind::object)) == "top");
  CHECK(text_of(cache_in(first).read(shared, EntryKind::object)) == "first");
  CHECK_FALSE(std::filesystem::exists(folder.path() + "/missing"));
  std::filesystem::permissions(second, std::filesystem::perms::all);
  CHECK_FALSE(DiskCache(settings).read(deep, EntryKind::object));
}

TEST_CASE("a full cache evicts what has gone unread for longest, and only its own files") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const DiskCache cache(resolve({.cache_dir = folder.path(), .cache_size = 1}));
  const auto key = [](int i) { return digest({std::to_string(i)}); };
  const std::string foreign = fmt::format("{}/{}.jpg", folder.path(), key(-1));
  const std::string draft = fmt::format("{}/{}.object.draft-abcdef", folder.path(), key(-1));
  for (const std::string& path : {foreign, draft}) std::ofstream(path) << "bytes";

  for (int i = 0; i < 60; ++i) {
    cache.write(key(i), EntryKind::object, std::string(50'000, 'x'));
    std::uintmax_t bytes = 0;
    for (const std::string& path : folder.files()) {
      bytes += fs::file_size(path);
      fs::last_write_time(path, fs::last_write_time(path) - std::chrono::minutes(10));
    }
    CHECK(bytes <= 1 << 20);
    CHECK(cache.read(key(0), EntryKind::object));
  }
  CHECK_FALSE(cache.read(key(1), EntryKind::object));
  CHECK(cache.read(key(50), EntryKind::object));
  CHECK(fs::exists(foreign));
  CHECK_FALSE(fs::exists(draft));
}

TEST_CASE("a claim keeps others from its own key alone, and not for ever") {
  const TemporaryFolder folder;
  const auto can_claim = [&](std::string_view name) {
    return Claim(folder.path() + "/claims", digest({name}), std::chrono::milliseconds(10))
        .is_held();
  };
  {
    const Claim claim = cache_in(folder.path()).claim(digest({"key"}));
    CHECK_FALSE(can_claim("key"));
    CHECK(can_claim("other"));
  }
  CHECK(can_claim("key"));
}

}  // namespace tilestitch::test
