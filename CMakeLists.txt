cmake_minimum_required(VERSION 3.22)
project(tilestitch VERSION 0.1.0 LANGUAGES C CXX)

option(TILESTITCH_PYTHON "Build the Python extension" OFF)
option(TILESTITCH_EXTRAS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(TILESTITCH_LLVM shared CACHE STRING "How to link LLVM and Clang: shared, static or none")
set_property(CACHE TILESTITCH_LLVM PROPERTY STRINGS shared static none)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/llvm.cmake)
include(cmake/layer.cmake)

# In order: a layer may include only those before it.
add_subdirectory(base)
add_subdirectory(runtime)
add_subdirectory(formats)
add_subdirectory(compiler)
add_subdirectory(kernels)
add_subdirectory(codegen)
add_subdirectory(autotune)
add_subdirectory(api)
add_subdirectory(tools)

if(TILESTITCH_PYTHON)
  add_subdirectory(python)
endif()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(TILESTITCH_EXTRAS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
