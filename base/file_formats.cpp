#include "base/file_formats.h"

#include <algorithm>
#include <array>

#include "base/check.h"

namespace tilestitch {
namespace {

using namespace std::string_view_literals;
using enum FileFormat;

/// A zip archive lists its members at its end.
bool is_zip_with(std::string_view file, std::string_view member) {
  constexpr std::size_t kSearched = 1 << 20;
  return file.starts_with("PK\3\4") &&
         file.find(member, file.size() - std::min(file.size(), kSearched)) != std::string::npos;
}

bool has_at(std::string_view file, std::size_t position, std::string_view mark) {
  return file.substr(std::min(position, file.size())).starts_with(mark);
}

/// Comments and blanks may come first.
bool has_line(std::string_view file, std::string_view start) {
  const std::string_view head = file.substr(0, 4096);
  return std::ranges::any_of(split(head, '\n'),
                             [&](std::string_view it) { return trimmed(it).starts_with(start); });
}

/// It has no signature, but its first field is a small version, and another field's tag follows.
bool is_onnx(std::string_view file) {
  return file.size() > 2 && file[0] == 8 && file[1] > 0 && file[1] < 32 &&
         "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(file[2]) != std::string::npos;
}

bool is_compressed(std::string_view file) {
  return std::ranges::any_of(
      std::array{"\x1f\x8b\x08"sv, "\xfd\x37zXZ"sv, "\x28\xb5\x2f\xfd"sv, "BZh"sv},
      [&](std::string_view mark) { return file.starts_with(mark); });
}

bool ends_lines_in_bare_returns(std::string_view file) {
  const std::string_view head = file.substr(0, 4096);
  return head.find('\r') != std::string::npos && head.find_first_of("\n\0"sv) == std::string::npos;
}

struct FormatSignature {
  FileFormat format;
  bool (*matches)(std::string_view file);
  std::string_view name;
  /// What to do with it, in place of the usual advice for the format that is wanted.
  std::string_view advice{};
  /// The advice holds only where this format is wanted. `foreign` stands for any.
  FileFormat when_wanted = foreign;
};

/// The first that matches counts. A safetensors file starts with a length, which could spell any
/// short signature, so it comes early.
constexpr std::array kKnown{
    FormatSignature{foreign, [](auto it) { return it.empty(); }, "empty",
                    "see whether whatever wrote it failed"},
    FormatSignature{
        safetensors, [](auto it) { return has_at(it, 4, "\0\0\0\0{"sv); }, "a safetensors file",
        "it holds only tensors, so give the .tsg file that tilestitch.export wrote with it", graph},
    FormatSignature{npy, [](auto it) { return it.starts_with("\x93NUMPY"); }, "a .npy file"},
    FormatSignature{bundle, [](auto it) { return it.starts_with("tilestitch bundle"); },
                    "a cache bundle",
                    "give it to `tilestitch cache unpack`, or name it in cache_layers"},
    FormatSignature{foreign, [](auto it) { return it.starts_with("tilestitch cache"); },
                    "a cache entry"},
    FormatSignature{foreign, [](auto it) { return it.starts_with("version https://git-lfs"); },
                    "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
    FormatSignature{foreign, [](auto it) { return is_zip_with(it, "archive_format"); },
                    "an exported PyTorch program (.pt2)",
                    R"(convert it with tilestitch.export(torch.export.load(path), "model.tsg"))",
                    graph},
    FormatSignature{foreign, [](auto it) { return is_zip_with(it, "constants.pkl"); },
                    "a TorchScript model"},
    FormatSignature{foreign, [](auto it) { return is_zip_with(it, "data.pkl"); },
                    "a PyTorch checkpoint"},
    FormatSignature{foreign, [](auto it) { return is_zip_with(it, ".npy"); },
                    "a NumPy .npz archive"},
    FormatSignature{foreign, [](auto it) { return is_zip_with(it, ""); }, "a zip archive",
                    "unpack it first"},
    FormatSignature{foreign, [](auto it) { return has_at(it, 257, "ustar"); }, "a tar archive",
                    "unpack it first"},
    FormatSignature{foreign, is_compressed, "compressed", "decompress it first"},
    FormatSignature{
        foreign,
        [](auto it) { return it.size() > 1 && it[0] == '\x80' && it[1] >= 2 && it[1] <= 5; },
        "a Python pickle, such as an old PyTorch checkpoint"},
    FormatSignature{foreign, [](auto it) { return it.starts_with("GGUF"); }, "a GGUF model"},
    FormatSignature{foreign, [](auto it) { return it.starts_with("\x89HDF"); }, "an HDF5 file"},
    FormatSignature{foreign, [](auto it) { return has_at(it, 4, "TFL3"); },
                    "a TensorFlow Lite model"},
    FormatSignature{foreign, [](auto it) { return has_at(it, 4, "ORTM"); },
                    "a model in ONNX Runtime's own format",
                    "use the .onnx file that it was made from"},
    FormatSignature{onnx, is_onnx, "an ONNX model"},
    FormatSignature{
        foreign, [](auto it) { return it.starts_with("\xFF\xFE") || it.starts_with("\xFE\xFF"); },
        "UTF-16 text", "graphs and manifests must be saved as UTF-8"},
    FormatSignature{foreign, ends_lines_in_bare_returns, "text whose lines end in CR alone",
                    "save it with LF or CRLF"},
    FormatSignature{foreign, [](auto it) { return it.starts_with("```"); }, "Markdown",
                    "remove the lines of backticks"},
    FormatSignature{graph, [](auto it) { return has_line(it, "tilestitch graph"); },
                    "a Tilestitch graph"},
    FormatSignature{manifest, [](auto it) { return has_line(it, "[[graph]]"); }, "a manifest",
                    "only `tilestitch warm` takes one, under a name that ends in .toml"},
    FormatSignature{foreign,
                    [](auto it) { return it.starts_with("<!") || it.starts_with("<html"); },
                    "a web page", "download the file itself, and not the page that shows it"},
    FormatSignature{foreign, [](auto it) { return it.starts_with("{"); }, "JSON"}};

struct ExpectedFormat {
  std::string_view name;
  std::string_view advice;
};

/// In the order of FileFormat.
constexpr std::array<ExpectedFormat, 6> kWanted{{
    {"a Tilestitch graph",
     R"(load the model in PyTorch, and save it with tilestitch.export(model, examples, "model.tsg"))"},
    {"a safetensors file",
     "use the one that tilestitch.export wrote, or write one with the safetensors library"},
    {"a .npy file", "write each array with numpy.save, or all of them to one safetensors file"},
    {"a manifest", "write one in TOML, with 'version = 1' and a [[graph]] for each program"},
    {"a bundle", "make one with `tilestitch cache pack`"},
    {"an ONNX model", "export the model again, with torch.onnx.export or its framework's tool"},
}};

const FormatSignature* identify(std::string_view content) {
  const auto* found = std::ranges::find_if(kKnown, [&](auto& it) { return it.matches(content); });
  return found != kKnown.end() ? found : nullptr;
}

}  // namespace

bool looks_like(std::string_view content, FileFormat format) {
  const FormatSignature* found = content.empty() ? nullptr : identify(content);
  return found != nullptr && found->format == format;
}

void refuse_other_format(const std::string& path, std::string_view content, FileFormat wanted) {
  const FormatSignature* found = identify(content);
  if (found == nullptr || found->format == wanted) return;
  const auto& [name, usual_advice] = kWanted.at(static_cast<std::size_t>(wanted));
  const bool has_advice =
      !found->advice.empty() && (found->when_wanted == foreign || found->when_wanted == wanted);
  fail("{}: it is {}, not {}; {}", path, found->name, name,
       has_advice ? found->advice : usual_advice);
}

void refuse_file(const std::string& path, std::string_view content, FileFormat wanted,
                 const UserError& cause) {
  refuse_other_format(path, content, wanted);
  fail("{}: {}", path, cause.what());
}

}  // namespace tilestitch
