#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"

namespace tilestitch {

/// A file on its way to a path, where it appears whole or not at all. Each step throws UserError
/// with the path and the cause.
///
/// Symbolic links are followed, and an old file's permissions and owner are kept. A stream gets
/// the bytes as they come.
class AtomicFile {
 public:
  enum class Kind : std::uint8_t {
    /// Goes into the old file if a new one cannot take its place, as when it has hard links.
    document,
    /// Always a new file, as running programs may have mapped the old one.
    mapped,
    /// Replaces whatever has its name. If a power cut tears it, its checksum says so.
    cache_entry,
  };

  static constexpr std::string_view kMark = ".draft-";
  static constexpr mode_t kPrivate = 0600;
  static constexpr mode_t kReadableByAll = 0644;

  /// `mode` is for a new file, and the umask narrows it.
  explicit AtomicFile(std::string path, Kind kind = Kind::document, mode_t mode = kReadableByAll);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  /// Makes sure that the disk has taken every byte. publish() does so too.
  void flush() const;
  void publish();

 private:
  enum class Method : std::uint8_t { rename, overwrite, stream };

  void open_stream();
  void open_temporary(mode_t mode);
  void open_successor(const struct stat& old);
  void discard_temporary();
  void overwrite() const;
  void expect(bool succeeded) const;

  std::string path_;
  std::string target_;  ///< Where its symbolic links lead.
  std::string temporary_;
  Kind kind_;
  Method method_ = Method::rename;
  Descriptor file_;
  std::size_t size_ = 0;
};

/// Whether the path names a pipe, a device, or an open file of this process, as /dev/stdout does.
bool is_stream(const std::string& path);
/// Where the path's symbolic links lead, whether or not a file is there yet.
std::string link_target(const std::string& path);
/// Whether writing to one path would change what is read from the other.
bool is_same_file(const std::string& a, const std::string& b);

void save_file(const std::string& path, std::string_view bytes);

}  // namespace tilestitch
