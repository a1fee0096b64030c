#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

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

/// The whole file, aligned to a cache line. A large one is mapped, so that processes share it.
/// Throws UserError with the path and the cause.
Bytes load_file(const std::string& path);
std::optional<Bytes> try_load_file(const std::string& path);

/// A file that appears whole or not at all. Each step throws UserError with the path and the cause.
class Draft {
 public:
  enum class Kind : std::uint8_t {
    document,     ///< Others may read it, and it survives a power cut.
    cache_entry,  ///< Private. If a power cut tears it, its checksum says so.
  };

  static constexpr std::string_view kMark = ".draft-";

  explicit Draft(std::string path, Kind kind = Kind::document);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void write(std::string_view bytes);
  std::size_t size() const { return size_; }
  /// Replaces the old file. Whoever has mapped that keeps it.
  void publish();

 private:
  [[noreturn]] void give_up() const;

  std::string path_;
  std::string aside_;
  Kind kind_;
  int file_ = -1;
  std::size_t size_ = 0;
};

void save_file(const std::string& path, std::string_view bytes);

}  // namespace tilestitch
