# Finds LLVM and Clang in the form that TILESTITCH_LLVM asks for. LLVM_LIBRARIES is what it takes to
# load kernels, and CLANG_LIBRARIES what it takes to compile them. Both are files.

# tilestitch_llvm_source(LAYER SOURCE OTHERWISE STAND_IN)
#
# Adds SOURCE to a layer, or without LLVM its stand-in. Only SOURCE sees LLVM's headers, so that
# nothing else is rebuilt for another LLVM, or for none.
function(tilestitch_llvm_source layer source)
  cmake_parse_arguments(ARG "" OTHERWISE "" ${ARGN})
  if(TILESTITCH_LLVM STREQUAL none)
    set(source ${ARG_OTHERWISE})
  elseif(NOT ${TILESTITCH_LLVM_ROOT}/include IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    set_source_files_properties(${source} PROPERTIES
      COMPILE_OPTIONS "-isystem;${TILESTITCH_LLVM_ROOT}/include")
  endif()
  target_sources(tilestitch_${layer} PRIVATE ${source})
endfunction()

set(LLVM_LIBRARIES "")
set(CLANG_LIBRARIES "")
set(LLVM_LINK_OPTIONS "")
if(TILESTITCH_LLVM STREQUAL none)
  return()
elseif(NOT TILESTITCH_LLVM MATCHES "^(shared|static)$")
  message(FATAL_ERROR "TILESTITCH_LLVM is '${TILESTITCH_LLVM}', and not shared, static or none.")
endif()

# The newest LLVM that has Clang's headers beside it, unless TILESTITCH_LLVM_ROOT names one.
set(roots)
foreach(version 22 21 20 19 18)
  list(APPEND roots /usr/lib/llvm-${version})
endforeach()
find_path(TILESTITCH_LLVM_ROOT include/clang/Frontend/CompilerInstance.h
          HINTS ${roots} DOC "The prefix of LLVM and Clang, version 18 to 22")
if(NOT EXISTS ${TILESTITCH_LLVM_ROOT}/include/clang/Frontend/CompilerInstance.h)
  message(FATAL_ERROR "Found no LLVM 18 to 22 with Clang's headers. "
                      "Run scripts/setup, or set TILESTITCH_LLVM_ROOT.")
endif()

if(TILESTITCH_LLVM STREQUAL static)
  include(${CMAKE_CURRENT_LIST_DIR}/llvm_archives.cmake)
  return()
endif()
find_library(LLVM_LIBRARY LLVM PATHS ${TILESTITCH_LLVM_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
find_library(CLANG_LIBRARY clang-cpp PATHS ${TILESTITCH_LLVM_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
set(LLVM_LIBRARIES ${LLVM_LIBRARY})
set(CLANG_LIBRARIES ${CLANG_LIBRARY} ${LLVM_LIBRARY})
