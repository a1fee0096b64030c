#include "base/progress.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/support/public.h"

// tests/python/test_progress.py reads what is drawn.
namespace tilestitch::test {

TEST_CASE("a host that takes the log gets no progress line on its terminal") {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE(terminal >= 0);
  setenv("TERM", "xterm", 1);
  const int standard_error = dup(STDERR_FILENO);
  REQUIRE(standard_error >= 0);
  dup2(terminal, STDERR_FILENO);
  const auto is_watched = [] { return Activity("working").is_watched(); };
  CHECK(is_watched());
  {
    const LogRecorder log;
    CHECK(!is_watched());
  }
  CHECK(is_watched());
  dup2(standard_error, STDERR_FILENO);
  close(standard_error);
  close(terminal);
}

}  // namespace tilestitch::test
