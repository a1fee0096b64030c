#if __has_include(<llvm/Plugins/PassPlugin.h>)
#include <llvm/Plugins/PassPlugin.h>
#else
#include <llvm/Passes/PassPlugin.h>
#endif

/// Debian's archives of Clang register Polly, which only a flag that we never pass turns on.
llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  llvm::PassPluginLibraryInfo info{};
  info.RegisterPassBuilderCallbacks = [](llvm::PassBuilder& /*builder*/) {};
  return info;
}
