# tilestitch_layer(NAME [generated sources...] [EXCEPT files...] [USES layers...] [LIBRARIES others...])
#
# A static library of the sources in the current folder and below it. Internal headers are included
# by their path from the repository's root.
function(tilestitch_layer name)
  cmake_parse_arguments(ARG "" "" "EXCEPT;USES;LIBRARIES" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND tilestitch_)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(REMOVE_ITEM sources "" ${ARG_EXCEPT})
  add_library(tilestitch_${name} STATIC ${sources} ${ARG_UNPARSED_ARGUMENTS})
  target_compile_features(tilestitch_${name} PUBLIC cxx_std_20)
  target_link_libraries(tilestitch_${name} PUBLIC ${ARG_USES}
                        PRIVATE tilestitch_internal ${ARG_LIBRARIES})
  target_include_directories(tilestitch_${name} PUBLIC
                             $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  set_property(GLOBAL APPEND PROPERTY TILESTITCH_LAYERS ${name})
endfunction()

# What it takes to include internal headers.
add_library(tilestitch_internal INTERFACE)
target_include_directories(tilestitch_internal INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(tilestitch_internal INTERFACE fmt::fmt)
