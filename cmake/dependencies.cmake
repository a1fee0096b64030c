# The libraries that the product needs. scripts/setup installs them.

find_package(fmt REQUIRED)
find_package(TBB REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# The newest LLVM that has Clang's library beside it, unless TILESTITCH_LLVM_ROOT names one.
set(roots)
foreach(version 22 21 20 19 18)
  list(APPEND roots /usr/lib/llvm-${version})
endforeach()
find_path(TILESTITCH_LLVM_ROOT include/clang/Frontend/CompilerInstance.h
          HINTS ${roots} DOC "The prefix of LLVM and Clang, version 18 to 22")
if(NOT TILESTITCH_LLVM_ROOT)
  message(FATAL_ERROR "Found no LLVM 18 to 22 with Clang's headers. "
                      "Run scripts/setup, or set TILESTITCH_LLVM_ROOT.")
endif()

find_library(LLVM_LIBRARY LLVM PATHS ${TILESTITCH_LLVM_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
find_library(CLANG_LIBRARY clang-cpp PATHS ${TILESTITCH_LLVM_ROOT}/lib NO_DEFAULT_PATH REQUIRED)

add_library(tilestitch_llvm INTERFACE)
target_include_directories(tilestitch_llvm SYSTEM INTERFACE ${TILESTITCH_LLVM_ROOT}/include)
target_link_libraries(tilestitch_llvm INTERFACE ${LLVM_LIBRARY})
