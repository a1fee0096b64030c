find_package(Catch2 REQUIRED)

add_library(test_data STATIC support/data.cpp support/random_graph.cpp)
target_link_libraries(test_data PUBLIC tilestitch::tilestitch tilestitch_internal)
# Test code is not where the time goes when it runs, but it is when it builds.
target_compile_options(test_data PUBLIC -O0)

add_library(test_support STATIC support/all_operators.cpp support/harness.cpp)
target_link_libraries(test_support PUBLIC test_data tilestitch::tilestitch)
if(Catch2_VERSION VERSION_LESS 3)
  target_sources(test_support PRIVATE support/catch2_main.cpp)
  set_source_files_properties(support/catch2_main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(test_support PUBLIC Catch2::Catch2)
else()
  target_link_libraries(test_support PUBLIC Catch2::Catch2WithMain)
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(FILTER sources EXCLUDE REGEX "^(cuda|fuzz)/")
add_executable(tilestitch_tests ${sources})
target_link_libraries(tilestitch_tests PRIVATE test_support tilestitch::c)

include(Catch)
catch_discover_tests(tilestitch_tests PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:")

add_executable(exit_in_flight frontends/exit_in_flight.cpp)
target_link_libraries(exit_in_flight PRIVATE tilestitch::tilestitch)
add_test(NAME "the exit is clean with work in flight" COMMAND exit_in_flight)

add_subdirectory(fuzz)

if(TILESTITCH_SANITIZERS)
  return()  # The core tests end here.
endif()

add_subdirectory(corpus)
add_subdirectory(simulator)
add_subdirectory(cuda)

foreach(example train_classifier transformer_block)
  add_test(NAME "the example ${example} runs" COMMAND ${example})
  set_tests_properties("the example ${example} runs" PROPERTIES
    ENVIRONMENT TILESTITCH_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/example-cache)
endforeach()

add_executable(ranks_in_step distributed/ranks_in_step.cpp)
target_link_libraries(ranks_in_step PRIVATE tilestitch::tilestitch)

find_program(MPIRUN mpirun)
if(MPIRUN)
  set(launch ${MPIRUN} --allow-run-as-root --oversubscribe --mca btl self,tcp --mca btl_tcp_if_include lo)
  set(example "the example sharded_mlp runs under mpirun")
  set(faults "a fault leaves processes all in step or all failed")
  add_test(NAME ${example} COMMAND ${launch} -n 3 $<TARGET_FILE:sharded_mlp>)
  add_test(NAME ${faults} COMMAND ${launch} -n 2 $<TARGET_FILE:ranks_in_step>)
  set_tests_properties(${example} PROPERTIES PASS_REGULAR_EXPRESSION "3 rank.s. agree")
  set_tests_properties(${example} ${faults} PROPERTIES
    ENVIRONMENT TILESTITCH_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/example-cache)
endif()
