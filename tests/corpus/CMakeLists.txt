add_executable(print_kernels print_kernels.cpp)
target_link_libraries(print_kernels PRIVATE test_data tilestitch::tilestitch)
