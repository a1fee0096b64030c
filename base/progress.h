#pragma once

#include <string>

// The line that tells a terminal what its user is waiting for. A process has one, on standard
// error. It appears once activities have taken a few seconds, be they one or many in a row, and is
// erased whenever none is left.
namespace tilestitch {

/// Work that may take long. The line names the oldest one, and those within it on its thread.
class Activity {
 public:
  /// Hold no Mutex: it may ask the host.
  explicit Activity(std::string doing);
  ~Activity();
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;

  void say(std::string doing) const;
  /// False without a terminal, or without the host's consent.
  bool is_watched() const { return is_watched_; }

 private:
  bool is_watched_;
};

/// While one exists the line is erased, so that other text can be written.
class ProgressPause {
 public:
  ProgressPause();
  ~ProgressPause();
  ProgressPause(const ProgressPause&) = delete;
  ProgressPause& operator=(const ProgressPause&) = delete;
};

/// Each activity asks this whether it may be shown. Null always agrees. set_log_sink() replaces it,
/// since a host that takes the messages wants none on standard error.
void set_progress_consent(bool (*consent)());

}  // namespace tilestitch
