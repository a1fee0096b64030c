add_executable(tilestitch_command
  cache.cpp dims.cpp explain.cpp info.cpp inputs.cpp jobs.cpp main.cpp manifest.cpp mesh.cpp
  picture.cpp progress.cpp run.cpp warm.cpp)
target_link_libraries(tilestitch_command PRIVATE
  tilestitch::tilestitch tilestitch_internal CLI11::CLI11 nlohmann_json::nlohmann_json
  ${CMAKE_DL_LIBS})
target_include_directories(tilestitch_command SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
target_compile_definitions(tilestitch_command PRIVATE TILESTITCH_VERSION="${PROJECT_VERSION}")
set_target_properties(tilestitch_command PROPERTIES
  OUTPUT_NAME tilestitch INSTALL_RPATH_USE_LINK_PATH ON)
# These only read arguments, and their libraries take long to optimise.
set_source_files_properties(main.cpp manifest.cpp PROPERTIES COMPILE_OPTIONS -O1)

if(SKBUILD)
  install(TARGETS tilestitch_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
