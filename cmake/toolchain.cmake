# Language level, warnings, and the tools that keep builds fast.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)  # See tilestitch_compile_by_folder().
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The time goes into generated kernels, so -O3 here would only slow the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Sizes and axes are int64_t throughout, as in PyTorch, and index standard containers.
add_compile_options(-Wall -Wextra -Wno-sign-compare)
# With libstdc++ 12, Clang warns of a deprecated call inside std::stable_sort.
add_compile_options(-Wno-deprecated-declarations)

if(TILESTITCH_SANITIZERS)
  # LLVM has no type information, which the check of virtual tables needs, and kernels lack the
  # signature that the check of function types reads before their first byte.
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=${TILESTITCH_SANITIZERS}
                      -fno-sanitize=vptr,function -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TILESTITCH_SANITIZERS})
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld HAVE_LLD)
if(HAVE_LLD)
  add_link_options(-fuse-ld=lld)
endif()
