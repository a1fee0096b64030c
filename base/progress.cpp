#include "base/progress.h"

#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/locks.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "tilestitch/stats.h"

namespace tilestitch {
namespace {

constexpr double kSecondsBeforeShowing = 2;
/// Activities that are closer than this are one wait, as the graphs of one model are.
constexpr double kSecondsBetweenWaits = 2;
constexpr std::chrono::milliseconds kTick{200};

// The line is drawn below the cursor, whose own line may hold the host's unfinished text.
constexpr std::string_view kEraseFromCursorOn = "\033[J";
/// Down and up again, which scrolls at the bottom. Then the cursor is saved, and goes down.
constexpr std::string_view kGoBelowCursor = "\033D\033[A\0337\033[B\r";
constexpr std::string_view kGoBack = "\0338";

/// The room on standard error, or 0 if nothing should be drawn there.
std::size_t columns_to_draw_in() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  // A job in the background would draw over its shell's prompt.
  if (const pid_t front = tcgetpgrp(STDERR_FILENO); front > 0 && front != getpgrp()) return 0;
  return (size.ws_col == 0 ? 80 : size.ws_col) - 1;  // Text in the last column may wrap.
}

class ProgressLine {
 public:
  static ProgressLine& instance();

  void add(const Activity* activity, std::string doing) {
    change([&] {
      if (shown_.empty()) resume_wait();
      shown_.push_back({activity, std::this_thread::get_id(), std::move(doing)});
      if (!has_ticker_) start_ticker();
    });
  }

  void rename(const Activity* activity, std::string doing) {
    change([&] {
      const auto found = std::ranges::find(shown_, activity, &Shown::activity);
      if (found != shown_.end()) found->doing = std::move(doing);
    });
  }

  void remove(const Activity* activity) {
    change([&] {
      const auto is_it = [&](const Shown& it) { return it.activity == activity; };
      if (std::erase_if(shown_, is_it) > 0 && shown_.empty())
        waited_ += std::exchange(since_, {}).seconds();
    });
  }

  void pause(int step) {
    change([&] { pauses_ = std::max(pauses_ + step, 0); });
  }

 private:
  struct Shown {
    const Activity* activity;
    std::thread::id thread;
    std::string doing;
  };

  template <class Edit>
  void change(Edit edit) {
    const std::scoped_lock lock(mutex_);
    edit();
    const std::string wanted = text();
    if (wanted == drawn_) return;
    std::string bytes(kEraseFromCursorOn);
    if (!wanted.empty()) bytes += fmt::format("{}{}{}", kGoBelowCursor, wanted, kGoBack);
    std::ignore = write(STDERR_FILENO, bytes.data(), bytes.size());
    drawn_ = wanted;
  }

  void resume_wait() {
    if (std::exchange(since_, {}).seconds() < kSecondsBetweenWaits && waited_ > 0) return;
    waited_ = 0;
    compiled_before_ = stats().kernels_compiled;
  }

  /// The time must go on while one kernel compiles, or while the host traces.
  void start_ticker() try {
    std::thread([this] {
      for (bool goes_on = true; goes_on;) {
        std::this_thread::sleep_for(kTick);
        change([&] { goes_on = has_ticker_ = !shown_.empty(); });
      }
    }).detach();
    has_ticker_ = true;
  } catch (const std::system_error&) {
    has_ticker_ = false;  // With no thread to spare, the line changes only when an activity does.
  }

  std::string text() const {
    if (shown_.empty() || pauses_ > 0) return "";
    const double seconds = waited_ + since_.seconds();
    if (seconds < kSecondsBeforeShowing) return "";
    const std::int64_t compiled = stats().kernels_compiled - compiled_before_;
    std::string line = fmt::format("tilestitch ({} s{})", static_cast<int>(seconds),
                                   compiled > 0 ? fmt::format(", {} compiled", compiled) : "");
    for (const Shown& it : shown_) {
      if (it.thread == shown_.front().thread) line += ": " + visible(it.doing);
    }
    std::size_t end = std::min(line.size(), columns_to_draw_in());
    while (end > 0 && (line[end] & 0xc0) == 0x80) --end;  // Not within a character of UTF-8.
    return line.substr(0, end);
  }

  Mutex mutex_;
  std::vector<Shown> shown_;
  int pauses_ = 0;
  bool has_ticker_ = false;
  std::string drawn_;
  Stopwatch since_;    ///< The first of `shown_` came, or the last one went.
  double waited_ = 0;  ///< Before that.
  std::int64_t compiled_before_ = 0;
};

/// Never destroyed: calls may outlast main().
std::atomic<ProgressLine*> the_progress_line{nullptr};
std::atomic<bool (*)()> hosts_consent{nullptr};

ProgressLine& ProgressLine::instance() {
  if (ProgressLine* line = the_progress_line) return *line;
  static Mutex making;
  const std::scoped_lock lock(making);
  if (the_progress_line == nullptr) the_progress_line = new ProgressLine;
  return *the_progress_line;
}

/// A child has neither its parent's activities nor its ticker, so it starts a line of its own.
[[maybe_unused]] const int progress_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { the_progress_line = nullptr; });

/// Other threads may still be compiling.
void end_progress() { ProgressLine::instance().pause(1); }

[[maybe_unused]] const int progress_exit_handler = std::atexit(end_progress);

bool is_anyone_watching() {
  if (columns_to_draw_in() == 0) return false;
  const char* terminal = std::getenv("TERM");
  if (terminal != nullptr && std::string_view(terminal) == "dumb") return false;
  const auto consent = hosts_consent.load();
  return consent == nullptr || consent();
}

}  // namespace

Activity::Activity(std::string doing) : is_watched_(is_anyone_watching()) {
  if (is_watched_) ProgressLine::instance().add(this, std::move(doing));
}

Activity::~Activity() {
  if (is_watched_) ProgressLine::instance().remove(this);
}

void Activity::say(std::string doing) const {
  if (is_watched_) ProgressLine::instance().rename(this, std::move(doing));
}

ProgressPause::ProgressPause() { ProgressLine::instance().pause(1); }

ProgressPause::~ProgressPause() { ProgressLine::instance().pause(-1); }

void set_progress_consent(bool (*consent)()) { hosts_consent = consent; }

}  // namespace tilestitch
