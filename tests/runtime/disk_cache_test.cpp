#include "runtime/disk_cache.h"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/harness.h"

namespace tilestitch::test {

TEST_CASE("a cache entry comes back whole, or not at all") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path() + "/new/cache");
  const Digest key = digest({"key"});
  const std::string content("two\nlines\0and a zero", 20);
  CHECK_FALSE(cache.read(key, "object"));
  cache.write(key, "object", content);
  CHECK(cache.read(key, "object") == content);
  CHECK_FALSE(cache.read(key, "tuning"));

  REQUIRE(folder.files().size() == 1);
  const std::string path = folder.files()[0];
  const std::string good = read_file(path);
  for (std::size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, good.substr(0, i)}) {
      std::ofstream(path) << damaged;
      CHECK_FALSE(cache.read(key, "object"));
    }
  }
  cache.write(key, "object", content);
  CHECK(cache.read(key, "object") == content);

  const Digest other = digest({"other"});
  std::filesystem::copy(path, folder.path() + "/new/cache/" + to_string(other) + ".object");
  CHECK_FALSE(cache.read(other, "object"));
}

TEST_CASE("a reader never sees an entry half written") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path());
  const Digest key = digest({"key"});
  const std::string content(1 << 18, 'x');
  cache.write(key, "object", content);
  std::atomic<bool> done{false};
  std::jthread writer([&] {
    for (int i = 0; i < 200; ++i) cache.write(key, "object", content);
    done = true;
  });
  int misses = 0;
  while (!done) misses += cache.read(key, "object") == content ? 0 : 1;
  writer.join();
  CHECK(misses == 0);
  CHECK(folder.files().size() == 1);
}

TEST_CASE("a folder that cannot be used or trusted is left alone") {
  const TemporaryFolder folder;
  const Digest key = digest({"key"});
  DiskCache(folder.path()).write(key, "object", "code");

  const DiskCache inside_a_file(folder.files()[0] + "/cache");
  inside_a_file.write(key, "object", "code");
  CHECK_FALSE(inside_a_file.read(key, "object"));

  std::filesystem::permissions(folder.path(), std::filesystem::perms::all);
  CHECK_FALSE(DiskCache(folder.path()).read(key, "object"));
}

}  // namespace tilestitch::test
