# The toolchain of scripts/wheel. It builds against glibc 2.28 with the conda environment that the
# variable TILESTITCH_MANYLINUX_ROOT names, and finds no library of this system.
set(root $ENV{TILESTITCH_MANYLINUX_ROOT})
set(triple ${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)

set(CMAKE_C_COMPILER ${root}/bin/clang)
set(CMAKE_CXX_COMPILER ${root}/bin/clang++)
set(CMAKE_SYSROOT ${root}/${triple}/sysroot)
set(CMAKE_PREFIX_PATH ${root})
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(TILESTITCH_LLVM_ROOT ${root} CACHE PATH "")

set(CMAKE_CXX_FLAGS_INIT "-pthread -include ${CMAKE_CURRENT_LIST_DIR}/manylinux.h")

# Those systems have the libstdc++ of GCC 8, which is too old for C++20 and for LLVM. So each of our
# libraries holds its own. Their version scripts hide it from the one that PyTorch uses, and no
# exception leaves them but through oneTBB, which only hands it back.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--gc-sections,--as-needed")
endforeach()
# libgcc.a comes before libgcc_s, for the conversions of float16 that the old one lacks.
set(CMAKE_CXX_STANDARD_LIBRARIES "-ldl -lrt -lgcc")

# conda's libfmt.so needs the newer libstdc++, and there is no archive.
set(TILESTITCH_FMT fmt::fmt-header-only)
