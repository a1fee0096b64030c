add_library(tilestitch_tools STATIC
  benchmark_json.cpp cache.cpp command_line.cpp dims.cpp explain.cpp info.cpp inputs.cpp jobs.cpp
  manifest.cpp mesh.cpp outputs.cpp picture.cpp progress.cpp quantize.cpp run.cpp warm.cpp)
target_link_libraries(tilestitch_tools PRIVATE
  tilestitch::tilestitch tilestitch_internal CLI11::CLI11 nlohmann_json::nlohmann_json
  ${CMAKE_DL_LIBS})
target_include_directories(tilestitch_tools SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
target_compile_definitions(tilestitch_tools PRIVATE TILESTITCH_VERSION="${PROJECT_VERSION}")
# These only read arguments, and their libraries take long to optimise.
set_source_files_properties(benchmark_json.cpp command_line.cpp manifest.cpp
                            PROPERTIES COMPILE_OPTIONS -O1)

add_executable(tilestitch_command main.cpp)
target_link_libraries(tilestitch_command PRIVATE tilestitch_tools tilestitch::tilestitch
                                                 tilestitch_internal)
set_target_properties(tilestitch_command PROPERTIES
  OUTPUT_NAME tilestitch INSTALL_RPATH_USE_LINK_PATH ON)
