#include "runtime/cuda/toolkit.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <filesystem>

#include "base/locks.h"
#include "base/text.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::cuda {
namespace {

using Path = std::filesystem::path;

/// Sorted, and empty if the folder cannot be read.
std::vector<Path> children_of(const Path& folder) {
  std::error_code ignored;
  std::vector<Path> children(std::filesystem::directory_iterator(folder, ignored), {});
  std::ranges::sort(children);
  return children;
}

/// The program or the shared library that this function is in.
Path own_file() {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_file), &symbol, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  const bool is_library = object != nullptr && *object->l_name != '\0';
  std::error_code ignored;
  return std::filesystem::canonical(is_library ? object->l_name : "/proc/self/exe", ignored);
}

/// pip puts our libraries among the packages, and our command into the environment's `bin`.
std::vector<Path> packages_beside(const Path& file) {
  std::vector<Path> folders;
  for (Path it = file; it.has_relative_path(); it = it.parent_path()) {
    if (it.filename() == "site-packages" || it.filename() == "dist-packages") folders.push_back(it);
  }
  if (file.parent_path().filename() != "bin") return folders;
  for (const Path& it : children_of(file.parent_path().parent_path() / "lib")) {
    if (it.filename().string().starts_with("python3")) folders.push_back(it / "site-packages");
  }
  return folders;
}

struct PackageFolders {
  Mutex mutex;
  std::vector<Path> given;
};

PackageFolders& package_folders() {
  static auto* const instance = new PackageFolders;  // Never destroyed: calls may outlast main().
  return *instance;
}

}  // namespace

void look_among_packages_in(const std::string& folder) {
  const std::scoped_lock lock(package_folders().mutex);
  package_folders().given.emplace_back(folder);
}

std::vector<std::string> places_of(std::string_view file) {
  std::vector<Path> folders = packages_beside(own_file());
  {
    auto& [mutex, given] = package_folders();
    const std::scoped_lock lock(mutex);
    folders.insert(folders.begin(), given.begin(), given.end());
  }
  std::vector<std::string> places;
  for (const Path& folder : folders) {
    for (const Path& package : children_of(folder / "nvidia")) {
      std::error_code ignored;
      if (const Path it = package / "lib" / file; exists(it, ignored)) places.push_back(it);
    }
  }
  places.emplace_back(file);
  places.push_back(fmt::format("/usr/local/cuda/lib64/{}", file));
  return places;
}

std::vector<std::string> toolkit_files(std::string_view library) {
  std::vector<std::string> files;
  for (const int major : {13, 12}) {
    if (driver_major() != 0 && driver_major() < major) continue;
    std::ranges::copy(places_of(fmt::format("{}.{}", library, major)), std::back_inserter(files));
  }
  return files;
}

}  // namespace tilestitch::cuda
