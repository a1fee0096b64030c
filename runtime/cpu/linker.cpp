#include "runtime/cpu/linker.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/TargetSelect.h>

#include "base/check.h"
#include "base/locks.h"
#include "runtime/cpu/llvm_use.h"

namespace tilestitch {
namespace {

void check(llvm::Error error) {
  if (error) internal_error("cannot link a kernel: " + llvm::toString(std::move(error)));
}

template <class T>
T unwrap(llvm::Expected<T> result) {
  check(result.takeError());
  return std::forward<T>(*result);
}

class Linker {
 public:
  Linker() {
    initialize_llvm();
    llvm::orc::LLJITBuilder builder;
    builder.setPlatformSetUp(llvm::orc::setUpInactivePlatform);  // Kernels have no initialisers.
    jit_ = unwrap(builder.create());
    // Kernels call rare math functions, and conversions that old CPUs lack.
    for (const char* library : {"libm.so.6", "libgcc_s.so.1"}) {
      jit_->getProcessSymbolsJITDylib()->addGenerator(
          unwrap(llvm::orc::DynamicLibrarySearchGenerator::Load(library, '\0')));
    }
#ifdef __x86_64__
    // libgcc_s has these two only since GCC 12, which is newer than many systems.
    define("__extendhfsf2", +[](_Float16 x) { return static_cast<float>(x); });
    define("__truncsfhf2", +[](float x) { return static_cast<_Float16>(x); });
#endif
  }

  LoadedKernel link(std::string_view object) {
    std::shared_ptr<void> code;  // Declared first: if linking fails, it unloads after the unlock.
    const std::scoped_lock lock(mutex_);
    // A library for each kernel lets all use one symbol, and each be unloaded alone.
    auto& library = unwrap(jit_->createJITDylib(std::to_string(libraries_++)));
    code =
        std::shared_ptr<void>(&library, [this](llvm::orc::JITDylib* unused) { unload(*unused); });
    check(jit_->addObjectFile(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
    return {unwrap(jit_->lookup(library, kKernelSymbol)).toPtr<KernelEntry>(), code};
  }

 private:
  template <class Function>
  void define(const char* name, Function* function) {
    const llvm::orc::ExecutorSymbolDef symbol(llvm::orc::ExecutorAddr::fromPtr(function),
                                              llvm::JITSymbolFlags::Exported);
    check(jit_->getProcessSymbolsJITDylib()->define(
        llvm::orc::absoluteSymbols({{jit_->mangleAndIntern(name), symbol}})));
  }

  void unload(llvm::orc::JITDylib& library) {
    const std::scoped_lock lock(mutex_);
    llvm::consumeError(jit_->getExecutionSession().removeJITDylib(library));
    jit_->getExecutionSession().getSymbolStringPool()->clearDeadEntries();
  }

  Mutex mutex_;
  std::unique_ptr<llvm::orc::LLJIT> jit_;
  std::int64_t libraries_ = 0;
};

}  // namespace

LoadedKernel link_kernel(std::string_view object) {
  const LlvmUse use;
  static auto* const linker = new Linker;  // Never destroyed: programs may outlast main().
  return linker->link(object);
}

std::string_view llvm_version() { return LLVM_VERSION_STRING; }

void initialize_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    // By name, or a static build would carry every back end.
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
}

}  // namespace tilestitch
