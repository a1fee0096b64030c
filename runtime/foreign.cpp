#include "runtime/foreign.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/check.h"

namespace tilestitch {

ForeignLibrary::ForeignLibrary(Description description) : description_(std::move(description)) {
  auto& [name, files, variable, explain] = description_;
  const char* chosen = variable != nullptr ? std::getenv(variable) : nullptr;
  if (chosen != nullptr && *chosen != '\0') files = {chosen};
  // One that the process has already, as PyTorch's, comes before any other.
  for (const int only_loaded : {RTLD_NOLOAD, 0}) {
    for (const std::string& file : files) {
      handle_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL | only_loaded);
      if (handle_ != nullptr) return;
      const char* error = dlerror();
      if (only_loaded == 0 && error != nullptr) complaint_ += fmt::format("\n  {}", error);
    }
  }
  if (variable != nullptr) complaint_ += fmt::format("\n{} can name its file.", variable);
}

void* ForeignLibrary::symbol(const char* name) const {
  if (handle_ == nullptr)
    fail("this needs {}, which was not found:{}", description_.name, complaint_);
  void* found = dlsym(handle_, name);
  if (found == nullptr) fail("{} is too old: it has no {}", description_.name, name);
  return found;
}

void ForeignLibrary::report(const char* function, int status) const {
  fail<Error>("{}: {}", function, description_.explain(status));
}

}  // namespace tilestitch
