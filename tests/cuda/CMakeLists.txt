# Run by itself, gpu_tests uses the real GPUs. ctest gives it the simulator.
add_executable(gpu_tests
  support.cpp anchors_test.cpp c_api_test.cpp loops_test.cpp models_test.cpp nccl_test.cpp
  runtime_test.cpp training_test.cpp tuning_test.cpp)
target_link_libraries(gpu_tests PRIVATE test_support tilestitch::c ${CMAKE_DL_LIBS})

set(lib ${CMAKE_CURRENT_BINARY_DIR}/../simulator/lib)
set(simulated
  TILESTITCH_CUDA_LIBRARY=${lib}/libcuda.so.1
  TILESTITCH_NCCL_LIBRARY=${lib}/libsimulated_nccl.so
  TILESTITCH_CUBLASLT_LIBRARY=${lib}/libsimulated_cublaslt.so)
# Catch2 cannot pass a list as a property, so each test's command sets the variables.
set_target_properties(gpu_tests PROPERTIES CROSSCOMPILING_EMULATOR "${CMAKE_COMMAND};-E;env;${simulated}")
catch_discover_tests(gpu_tests TEST_PREFIX "CUDA: " PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:")
