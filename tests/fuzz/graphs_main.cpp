// Usage: fuzz_graphs FIRST_SEED COUNT
// Compares random graphs with the interpreter, and prints a small .tsg for each that differs.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "base/text.h"
#include "compiler/ir/text.h"
#include "tests/fuzz/shrink.h"
#include "tests/fuzz/trial.h"
#include "tests/support/child.h"
#include "tilestitch/error.h"

namespace tilestitch::test {
namespace {

constexpr int kSecondsForATrial = 120;

/// Trials run in children, so that a crash or a hang is one more failure.
bool succeeds_in_child(const std::function<bool()>& action) {
  std::fflush(stdout);
  return holds_in_child([&] {
    const bool succeeds = action();
    std::fflush(stdout);
    return succeeds;
  });
}

class Campaign {
 public:
  int run(unsigned first, unsigned count) {
    const auto until_failure = [&] {
      for (; tally_->seed < first + count; ++tally_->seed) {
        const Trial trial(tally_->seed);
        if (fault_in(trial, trial.graph(), tally_->refused)) return false;
      }
      return true;
    };
    int failures = 0;
    for (tally_->seed = first; !succeeds_in_child(until_failure); ++tally_->seed) {
      report(Trial(tally_->seed));
      ++failures;
    }
    fmt::print("{} graphs: {} failed, and the interpreter refused {}\n", count, failures,
               tally_->refused);
    return failures == 0 && tally_->refused <= count / 10 ? 0 : 1;
  }

 private:
  struct Tally {
    unsigned seed;
    unsigned refused;
  };

  std::optional<std::string> fault_in(const Trial& trial, const Graph& graph,
                                      unsigned& refused) const {
    alarm(kSecondsForATrial);
    try {
      return trial.run(graph, settings_);
    } catch (const UserError&) {
      ++refused;
      return std::nullopt;
    }
  }

  void report(const Trial& trial) const {
    unsigned ignored = 0;
    const Graph small = shrink(trial.graph(), [&](const Graph& it) {
      return !succeeds_in_child([&] { return !fault_in(trial, it, ignored); });
    });
    fmt::print("\n# {}\n{}", trial.describe(), to_string(small));
    const bool survives = succeeds_in_child([&] {
      const std::string fault = fault_in(trial, small, ignored).value_or("it does not fail again");
      fmt::print("# {}\n", join(split(fault, '\n'), "\n# "));
      return true;
    });
    if (!survives) fmt::print("# it crashes or hangs\n");
  }

  Settings settings_ = plain_settings();
  Tally* tally_ = static_cast<Tally*>(
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

}  // namespace
}  // namespace tilestitch::test

int main(int count, char** words) try {
  if (count != 3) throw std::invalid_argument("usage: fuzz_graphs FIRST_SEED COUNT");
  return tilestitch::test::Campaign().run(std::stoul(words[1]), std::stoul(words[2]));
} catch (const std::exception& error) {
  std::puts(error.what());
  return 2;
}
