# A stored plan is used only by a build of the same sources.
set(patterns)
foreach(layer autotune base codegen compiler distributed driver formats frontends include kernels
              runtime serving)
  list(APPEND patterns ${PROJECT_SOURCE_DIR}/${layer}/*.cpp ${PROJECT_SOURCE_DIR}/${layer}/*.h)
endforeach()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
add_custom_command(
  OUTPUT source_digest.cpp
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${sources}" -DOUTPUT=source_digest.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/source_digest.cmake
  DEPENDS source_digest.cmake ${sources}
  VERBATIM)

tilestitch_layer(driver ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp USES autotune formats)
