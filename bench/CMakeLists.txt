find_package(benchmark REQUIRED)

add_executable(tilestitch_bench benchmarks.cpp expansion.cpp)
target_link_libraries(tilestitch_bench PRIVATE tilestitch::tilestitch tilestitch_internal
                                               benchmark::benchmark_main)

add_executable(tilestitch_tuning tuning.cpp)
target_link_libraries(tilestitch_tuning PRIVATE tilestitch::tilestitch tilestitch_internal)

add_executable(tilestitch_gpu_rates gpu_rates.cpp)
target_link_libraries(tilestitch_gpu_rates PRIVATE tilestitch::tilestitch tilestitch_internal)
