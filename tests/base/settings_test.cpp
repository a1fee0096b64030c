#include <cstdlib>

#include "tests/support/harness.h"

namespace tilestitch::test {

TEST_CASE("an option beats its variable, which beats the default") {
  unsetenv("TILESTITCH_TUNE");
  CHECK(resolve({}).tune == Tune::quick);
  setenv("TILESTITCH_TUNE", "Full", 1);
  CHECK(resolve({}).tune == Tune::full);
  CHECK(resolve({.tune = Tune::off}).tune == Tune::off);
  setenv("TILESTITCH_TUNE", "fast", 1);
  check_throws([] { resolve({}); }, {"TILESTITCH_TUNE", "'fast'", "off, quick, full"});
  unsetenv("TILESTITCH_TUNE");
}

TEST_CASE("a bad option is named, with what would be right") {
  Options options;
  set_option(options, "freeze", "True");
  CHECK(options.freeze == true);
  check_throws([&] { set_option(options, "tuning", "off"); }, {"'tuning'", "tune, freeze"});
  check_throws([&] { set_option(options, "threads", "-2"); }, {"'threads'", "'-2'"});
  check_throws([] { find_target("z80"); }, {"'z80'", "x86-64-v3"});
}

}  // namespace tilestitch::test
