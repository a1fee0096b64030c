# Stand-ins for NVIDIA's libraries, which run CUDA code on the CPU. README.md describes them.

set(toolkit ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
find_path(SIMULATOR_CUDA_HEADERS cuda.h HINTS ${toolkit} PATH_SUFFIXES include)
if(NOT SIMULATOR_CUDA_HEADERS)
  message(STATUS "No GPU simulator: cuda.h was not found")
  return()
endif()

# A warp's lanes are the host's vector lanes, and without FMA each one would call the C library.
include(CheckCXXSourceRuns)
check_cxx_source_runs("
  int main() {
    return !(__builtin_cpu_supports(\"avx2\") && __builtin_cpu_supports(\"fma\") &&
             __builtin_cpu_supports(\"bmi2\"));
  }" SIMULATOR_HAS_AVX2)

function(add_simulated_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE ${SIMULATOR_CUDA_HEADERS})
  # Registers are read as any type, integers wrap, and a product is fused only where PTX says so.
  target_compile_options(${name} PRIVATE
    -O2 -fno-strict-aliasing -fwrapv -ffp-contract=off -fno-math-errno -fno-semantic-interposition
    "$<$<BOOL:${SIMULATOR_HAS_AVX2}>:-mavx2;-mfma;-mbmi2>")
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN ON
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
endfunction()

add_simulated_library(simulated_cuda
  device/block_races.cpp device/machine.cpp device/memory.cpp device/violation.cpp device/work.cpp
  ptx/launch.cpp ptx/parse_kernel.cpp ptx/parse_program.cpp ptx/shared_memory.cpp
  ptx/statement.cpp ptx/tokens.cpp ptx/warp.cpp
  instructions/access.cpp instructions/async_copy.cpp instructions/atomics.cpp
  instructions/bits.cpp instructions/conversions.cpp instructions/cooperation.cpp
  instructions/decode.cpp instructions/floats.cpp instructions/forms.cpp
  instructions/integers.cpp instructions/tensor_cores.cpp
  ptx/async_proxy.cpp ptx/signals.cpp ptx/warp_group.cpp
  instructions/signals.cpp instructions/tensor_copy.cpp instructions/wgmma.cpp
  driver/tensor_maps.cpp
  driver/allocations.cpp driver/control.cpp driver/copies.cpp driver/cubin.cpp driver/devices.cpp
  driver/errors.cpp driver/events.cpp driver/graphs.cpp driver/modules.cpp driver/streams.cpp)
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

# These two come with the toolkit, or beside it, or not at all.
set(simulated_libraries simulated_cuda)
set(library_tests)
macro(add_library_beside_driver name header)
  find_path(SIMULATOR_${name}_HEADERS ${header} HINTS ${SIMULATOR_CUDA_HEADERS})
  if(SIMULATOR_${name}_HEADERS)
    add_simulated_library(simulated_${name} ${ARGN})
    target_include_directories(simulated_${name} SYSTEM PUBLIC ${SIMULATOR_${name}_HEADERS})
    target_link_libraries(simulated_${name} PRIVATE simulated_cuda)
    list(APPEND simulated_libraries simulated_${name})
    list(APPEND library_tests tests/${name}_test.cpp)
  endif()
endmacro()
add_library_beside_driver(nccl nccl.h
  libraries/clique.cpp libraries/collectives.cpp libraries/nccl.cpp)
add_library_beside_driver(cublaslt cublasLt.h libraries/cublaslt.cpp libraries/gemm.cpp)

find_library(SIMULATOR_NVRTC nvrtc HINTS ${SIMULATOR_CUDA_HEADERS}/.. PATH_SUFFIXES lib64 lib)
if(NOT SIMULATOR_NVRTC)
  add_test(NAME "the GPU simulator" COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: NVRTC was not found")
  set_tests_properties("the GPU simulator" PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:")
  return()
endif()

find_package(Catch2 REQUIRED)
add_executable(simulator_tests
  tests/hopper_test.cpp
  tests/support.cpp tests/execution_test.cpp tests/kernel_checks_test.cpp tests/math_test.cpp
  tests/modules_test.cpp tests/streams_test.cpp tests/tensor_cores_test.cpp ${library_tests})
target_include_directories(simulator_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(simulator_tests SYSTEM PRIVATE ${SIMULATOR_CUDA_HEADERS})
target_link_libraries(simulator_tests PRIVATE ${simulated_libraries} ${SIMULATOR_NVRTC})
target_compile_options(simulator_tests PRIVATE -O0)
# An RPATH comes before LD_LIBRARY_PATH, which may lead to a real driver.
target_link_options(simulator_tests PRIVATE LINKER:--disable-new-dtags)
if(Catch2_VERSION VERSION_LESS 3)
  target_sources(simulator_tests PRIVATE ../support/catch2_main.cpp)
  target_link_libraries(simulator_tests PRIVATE Catch2::Catch2)
else()
  target_link_libraries(simulator_tests PRIVATE Catch2::Catch2WithMain)
endif()

# Few processes, because the cases of a file share their kernels, and compiling those takes longest.
function(add_simulator_test name arch seed)
  add_test(NAME ${name} COMMAND simulator_tests ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "TILESTITCH_SIMULATOR_ARCH=${arch};TILESTITCH_SIMULATOR_SEED=${seed}")
endfunction()
add_simulator_test("the GPU simulator" 80 0)
add_simulator_test("the GPU simulator runs code for sm_90" 90 1 "[instructions]")
add_simulator_test("the GPU simulator runs code for sm_90a" 90 0 "[sm_90a]")
add_simulator_test("the GPU simulator runs code for sm_100" 100 2 "[instructions]")
if(TARGET simulated_nccl)
  add_test(NAME "the GPU simulator gives up on a peer" COMMAND simulator_tests "[impatient]")
  set_tests_properties("the GPU simulator gives up on a peer" PROPERTIES
    ENVIRONMENT TILESTITCH_SIMULATOR_PATIENCE=0.05)
endif()
