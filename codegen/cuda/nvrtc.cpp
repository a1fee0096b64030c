#include "codegen/cuda/nvrtc.h"

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstring>
#include <memory>
#include <sstream>
#include <vector>

#include "base/check.h"
#include "kernels/embedded.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/toolkit.h"

namespace tilestitch::codegen::cuda {
namespace {

using tilestitch::cuda::Handle;

std::string explain(int status);

const ForeignLibrary& library() {
  static const auto* const instance =
      new ForeignLibrary({"NVRTC", tilestitch::cuda::toolkit_files("libnvrtc.so"),
                          "TILESTITCH_NVRTC_LIBRARY", explain});
  return *instance;
}

template <class... Args>
using Function = const ForeignFunction<library, Args...>;
using Texts = const char* const*;

Function<int> error_string{"nvrtcGetErrorString"};
Function<int*, int*> get_version{"nvrtcVersion"};
Function<Handle*, const char*, const char*, int, Texts, Texts> create{"nvrtcCreateProgram"};
Function<Handle*> destroy{"nvrtcDestroyProgram"};
Function<Handle, int, Texts> compile{"nvrtcCompileProgram"};
Function<Handle, std::size_t*> log_size{"nvrtcGetProgramLogSize"};
Function<Handle, char*> get_log{"nvrtcGetProgramLog"};
Function<Handle, std::size_t*> cubin_size{"nvrtcGetCUBINSize"};
Function<Handle, char*> get_cubin{"nvrtcGetCUBIN"};

constexpr int kInvalidOption = 5;
constexpr int kBadSource = 6;

// a * b + c fuses only where a header spells it out. The line information lets profilers show the
// source, and costs no speed.
constexpr std::array kFlags{"--std=c++17",        "--device-as-default-execution-space",
                            "--fmad=false",       "--generate-line-info",
                            "--disable-warnings", "--ptxas-options=-v"};

std::string explain(int status) { return error_string.attempt<const char*>(status); }

std::pair<int, int> version() {
  std::pair<int, int> it;
  get_version(&it.first, &it.second);
  return it;
}

/// NVRTC opens this library by its bare name, and 13.0 does not look beside itself. One that is
/// already loaded is found.
void* load_builtins() {
  const auto [major, minor] = version();
  std::array<char, PATH_MAX> folder{};
  if (dlinfo(library().handle(), RTLD_DI_ORIGIN, folder.data()) != 0) return nullptr;
  return dlopen(fmt::format("{}/libnvrtc-builtins.so.{}.{}", folder.data(), major, minor).c_str(),
                RTLD_LAZY | RTLD_LOCAL);
}

std::string fetch(Handle program, Function<Handle, std::size_t*>& get_size,
                  Function<Handle, char*>& get_bytes) {
  std::size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get_bytes(program, bytes.data());
  return bytes;
}

/// From lines such as "8 bytes spill stores" and "Used 40 registers".
Resources resources_in(const std::string& log) {
  Resources most;
  std::istringstream in(log);
  std::array<std::string, 3> last;
  for (std::string word; in >> word; last = {last[1], last[2], word}) {
    if (last[1] == "Used" && word.starts_with("registers"))
      most.registers = std::max(most.registers, std::stoi(last[2]));
    if (last[2] == "spill" && word.starts_with("stores"))
      most.spilled_bytes = std::max(most.spilled_bytes, std::stoi(last[0]));
    if (word.starts_with("(C75")) most.complaint = std::stoi(word.substr(2));
  }
  return most;
}

}  // namespace

void* nvrtc_library() { return library().handle(); }

std::string compile_cubin(const std::string& source, const Target& target) {
  [[maybe_unused]] static const void* const builtins = load_builtins();
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const EmbeddedHeader& header : embedded_headers()) {
    paths.push_back(header.path.data());
    texts.push_back(header.text.data());
  }
  Handle program = nullptr;
  create(&program, source.c_str(), "kernel.cu", static_cast<int>(paths.size()), texts.data(),
         paths.data());
  const tilestitch::cuda::Owned owner(program, [](Handle done) { destroy.attempt(&done); });

  const std::string architecture = "--gpu-architecture=" + target.cpu;
  std::vector<const char*> flags(kFlags.begin(), kFlags.end());
  flags.push_back(architecture.c_str());
  // From a cache of its own it would give no report, and that cache would start the driver.
  if (version() >= std::pair(12, 9)) flags.push_back("--no-cache");
  const int status = compile.attempt(program, static_cast<int>(flags.size()), flags.data());
  const std::string log = fetch(program, log_size, get_log);
  if (status == kInvalidOption)
    fail("NVRTC {}.{} cannot compile for {}: {}", version().first, version().second, target.cpu,
         log.c_str());
  if (status == kBadSource)
    internal_error(fmt::format("a kernel does not compile:\n{}\n{}", log.c_str(), source));
  if (status != 0) fail<Error>("NVRTC: {}\n{}", explain(status), log.c_str());
  Resources resources = resources_in(log);
  resources.cuda_major = version().first;
  return fetch(program, cubin_size, get_cubin)
      .append(reinterpret_cast<const char*>(&resources), sizeof resources);
}

Resources resources_of(std::string_view cubin) {
  Resources resources;
  std::memcpy(&resources, cubin.substr(cubin.size() - sizeof resources).data(), sizeof resources);
  return resources;
}

bool is_too_new(std::string_view cubin) {
  int newest = tilestitch::cuda::driver_major();
  if (newest == 0 && nvrtc_is_available()) newest = version().first;
  return newest != 0 && resources_of(cubin).cuda_major > newest;
}

Digest nvrtc_digest(const Target& target) { return digest({join(kFlags, " "), target.cpu}); }

}  // namespace tilestitch::codegen::cuda
