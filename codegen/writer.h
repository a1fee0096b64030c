#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"

namespace tilestitch::codegen {

/// Collects lines of source, and owns their indentation.
class Writer {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    const std::string content = fmt::format(format, std::forward<Args>(args)...);
    if (!content.empty()) text_.append(2 * closers_.size(), ' ');
    text_ += content + '\n';
  }

  /// Starts a braced block, which close() ends with `closer`.
  void open(std::string_view head, std::string closer = "}") {
    line("{} {{", head);
    closers_.push_back(std::move(closer));
  }

  void close() {
    const std::string closer = std::move(closers_.back());
    closers_.pop_back();
    line("{}", closer);
  }

  std::size_t depth() const { return closers_.size(); }
  void close_to(std::size_t outer_depth) {
    while (depth() > outer_depth) close();
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::vector<std::string> closers_;
};

}  // namespace tilestitch::codegen
