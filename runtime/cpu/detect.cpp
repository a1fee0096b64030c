#include "runtime/cpu/detect.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>

namespace tilestitch {
namespace {

std::vector<std::string> host_features() {
#if LLVM_VERSION_MAJOR >= 19
  const llvm::StringMap<bool> found = llvm::sys::getHostCPUFeatures();
#else
  llvm::StringMap<bool> found;
  llvm::sys::getHostCPUFeatures(found);
#endif
  std::vector<std::string> features;
  for (const auto& entry : found) {
    features.push_back((entry.getValue() ? "+" : "-") + entry.getKey().str());
  }
  std::ranges::sort(features);
  return features;
}

}  // namespace

Cpu detect_cpu() {
  const std::string triple = llvm::sys::getProcessTriple();
  return {triple.substr(0, triple.find('-')), llvm::sys::getHostCPUName().str(), host_features()};
}

}  // namespace tilestitch
