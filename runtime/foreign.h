#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace tilestitch {

/// A shared library that is opened at its first use, so that one build runs with or without it.
/// It is never closed. Its functions return a status, which is 0 for success.
class ForeignLibrary {
 public:
  struct Description {
    std::string name;
    std::vector<std::string> files;  ///< To try, in order.
    const char* variable = nullptr;  ///< If this is set, it names the only file to try.
    std::string (*explain)(int status) = nullptr;
  };

  explicit ForeignLibrary(Description description);

  /// From dlopen(), or null.
  void* handle() const { return handle_; }
  /// Throws UserError, which names what is missing.
  void* symbol(const char* name) const;
  [[noreturn]] void report(const char* function, int status) const;

 private:
  Description description_;
  void* handle_ = nullptr;
  std::string complaint_;
};

/// A function of such a library, declared here because its header is not needed to build.
template <const ForeignLibrary& (*Library)(), class... Args>
class ForeignFunction {
 public:
  constexpr ForeignFunction(const char* name) noexcept : name_(name) {}

  template <class Result = int>
  Result attempt(Args... args) const {
    void* address = address_.load(std::memory_order_acquire);
    if (address == nullptr) address_ = address = Library().symbol(name_);
    return reinterpret_cast<Result (*)(Args...)>(address)(args...);
  }

  /// Throws Error if it fails.
  void operator()(Args... args) const {
    if (const int status = attempt(args...); status != 0) Library().report(name_, status);
  }

 private:
  const char* name_;
  mutable std::atomic<void*> address_{nullptr};
};

}  // namespace tilestitch
