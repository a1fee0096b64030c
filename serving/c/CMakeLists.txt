# libtilestitch.so, which has all the layers inside it.
add_library(tilestitch_c SHARED c_api.cpp handles.cpp)
add_library(tilestitch::c ALIAS tilestitch_c)
target_link_libraries(tilestitch_c PRIVATE tilestitch::tilestitch tilestitch_internal)
target_include_directories(tilestitch_c INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${DLPACK_INCLUDE_DIR}>")
target_compile_definitions(tilestitch_c PRIVATE TILESTITCH_VERSION="${PROJECT_VERSION}")

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tilestitch_c PROPERTIES
  OUTPUT_NAME tilestitch EXPORT_NAME c
  SOVERSION 1  # TILESTITCH_ABI_MAJOR
  LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
# It is never unloaded, because worker threads may still be running its code.
target_link_options(tilestitch_c PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
if(NOT TILESTITCH_SANITIZERS)  # Their runtimes come with the executable.
  target_link_options(tilestitch_c PRIVATE LINKER:--no-undefined)
endif()
