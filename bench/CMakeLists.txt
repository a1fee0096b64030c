find_package(benchmark REQUIRED)

add_executable(tilestitch_bench benchmarks.cpp)
target_link_libraries(tilestitch_bench PRIVATE tilestitch::tilestitch benchmark::benchmark_main)

add_executable(tilestitch_tuning tuning.cpp)
target_link_libraries(tilestitch_tuning PRIVATE tilestitch_autotune tilestitch_internal)
