#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tilestitch {

/// Read-only bytes, and what keeps them in memory.
struct Bytes {
  std::string_view view;
  std::shared_ptr<void> owner;

  Bytes part(std::size_t start, std::size_t length = std::string_view::npos) const {
    return {view.substr(start, length), owner};
  }
};

/// What errno means.
std::string last_error();

/// An open file, or the failure to open one.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

/// The whole file, aligned to a cache line. A large one is mapped, so that processes share it.
/// Throws UserError with the path and the cause.
Bytes load_file(const std::string& path);

/// If the bytes are a part of a mapped file, they no longer count as this process's memory, until
/// it reads them again.
void release_pages(const Bytes& bytes);

/// The steps of load_file(), which leave the cause of a failure in errno.
Descriptor open_to_read(const std::string& path);
std::optional<Bytes> load_open_file(const Descriptor& file, std::size_t size);

}  // namespace tilestitch
