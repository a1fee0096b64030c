#include "codegen/cpu/clang.h"

#include <clang/Basic/Version.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/CompilerInvocation.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <vector>

#include "base/check.h"
#include "kernels/embedded.h"
#include "runtime/cpu/linker.h"
#include "runtime/cpu/llvm_use.h"

namespace tilestitch::codegen::cpu {
namespace {

constexpr const char* kSourcePath = "/kernel.cpp";

llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> files_with(const std::string& source) {
  auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  files->addFile(kSourcePath, 0, llvm::MemoryBuffer::getMemBuffer(source));
  for (const EmbeddedHeader& header : embedded_headers()) {
    files->addFile("/" + std::string(header.path), 0,
                   llvm::MemoryBuffer::getMemBuffer(header.text));
  }
  return files;
}

/// Clang's set-up interface changes from release to release.
void set_up(clang::CompilerInstance& compiler, const std::string& source, llvm::raw_ostream& log) {
  const auto files = files_with(source);
#if CLANG_VERSION_MAJOR >= 21
  auto* printer = new clang::TextDiagnosticPrinter(log, compiler.getDiagnosticOpts());
#else
  auto* printer = new clang::TextDiagnosticPrinter(log, &compiler.getDiagnosticOpts());
#endif
  compiler.getDiagnosticOpts().IgnoreWarnings = 1;
#if CLANG_VERSION_MAJOR >= 22
  compiler.setVirtualFileSystem(files);
  compiler.createDiagnostics(printer);
  compiler.createFileManager();
#elif CLANG_VERSION_MAJOR >= 20
  compiler.createDiagnostics(*files, printer);
  compiler.createFileManager(files);
#else
  compiler.createDiagnostics(printer);
  compiler.createFileManager(files);
#endif
  compiler.setVerboseOutputStream(log);
}

}  // namespace

std::string compile_object(const std::string& source, const Target& target) {
  const LlvmUse use;
  initialize_llvm();
  std::string log;
  llvm::raw_string_ostream log_stream(log);
  llvm::SmallString<0> object;
  clang::CompilerInstance compiler;
  set_up(compiler, source, log_stream);
  compiler.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(object));

  const std::vector<std::string> flags = flags_for(target);
  std::vector<const char*> arguments{kSourcePath};
  for (const std::string& flag : flags) arguments.push_back(flag.c_str());
  clang::EmitObjAction action;
  if (!clang::CompilerInvocation::CreateFromArgs(compiler.getInvocation(), arguments,
                                                 compiler.getDiagnostics()) ||
      !compiler.ExecuteAction(action)) {
    internal_error(fmt::format("a kernel does not compile:\n{}\n{}", log, source));
  }
  return std::string(object);
}

std::string clang_version() { return clang::getClangFullVersion(); }

}  // namespace tilestitch::codegen::cpu
