add_library(fuzz_support STATIC onnx_examples.cpp readers.cpp shrink.cpp trial.cpp)
target_link_libraries(fuzz_support PUBLIC test_data tilestitch_tools)
target_include_directories(fuzz_support SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_sources(tilestitch_tests PRIVATE fuzz_test.cpp)
target_link_libraries(tilestitch_tests PRIVATE fuzz_support)

add_executable(fuzz_graphs graphs_main.cpp)
target_link_libraries(fuzz_graphs PRIVATE fuzz_support tilestitch::tilestitch)
add_test(NAME "random graphs match the interpreter, against guard pages" COMMAND fuzz_graphs 0 120)

# It is compiled in every build, so that it is checked, and linked only where libFuzzer sees coverage.
add_library(fuzz_reader_main OBJECT readers_main.cpp)
target_link_libraries(fuzz_reader_main PRIVATE fuzz_support)
if(TILESTITCH_SANITIZERS MATCHES fuzzer)
  add_executable(fuzz_reader $<TARGET_OBJECTS:fuzz_reader_main>)
  target_link_libraries(fuzz_reader PRIVATE fuzz_support tilestitch::tilestitch)
  target_link_options(fuzz_reader PRIVATE -fsanitize=fuzzer)
endif()
