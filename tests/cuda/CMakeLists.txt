# Run by itself, gpu_tests uses the real GPUs. ctest gives it the simulator.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
add_executable(gpu_tests support.cpp ${sources})
target_link_libraries(gpu_tests PRIVATE test_support tilestitch::c ${CMAKE_DL_LIBS})

set(lib ${CMAKE_CURRENT_BINARY_DIR}/../simulator/lib)
set(simulated
  TILESTITCH_SIMULATOR_GPUS=4
  TILESTITCH_CUDA_LIBRARY=${lib}/libcuda.so.1
  TILESTITCH_NCCL_LIBRARY=${lib}/libsimulated_nccl.so
  TILESTITCH_CUBLASLT_LIBRARY=${lib}/libsimulated_cublaslt.so)
# Catch2 cannot pass a list as a property, so each test's command sets the variables.
set_target_properties(gpu_tests PROPERTIES CROSSCOMPILING_EMULATOR "${CMAKE_COMMAND};-E;env;${simulated}")
catch_discover_tests(gpu_tests TEST_SPEC "~[hopper]" TEST_PREFIX "CUDA: "
  PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:")
catch_discover_tests(gpu_tests TEST_SPEC "[hopper]" TEST_PREFIX "CUDA: "
  PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:" ENVIRONMENT TILESTITCH_SIMULATOR_ARCH=90)

add_test(NAME "CUDA: a GPU needs no memory pools" COMMAND gpu_tests "[memory]")
set_tests_properties("CUDA: a GPU needs no memory pools" PROPERTIES
  ENVIRONMENT TILESTITCH_SIMULATOR_POOLS=0 SKIP_REGULAR_EXPRESSION "SKIPPED:")
