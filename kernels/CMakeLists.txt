file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.h)
list(REMOVE_ITEM headers embedded.h)

add_custom_command(
  OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp
          -P embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS embed.cmake ${headers}
  VERBATIM)

tilestitch_layer(kernels ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
