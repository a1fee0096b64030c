# tilestitch_layer(NAME SOURCES... [USES layers...] [LIBRARIES outside libraries...])
#
# A layer's public headers, if it has any, are under its include/ folder. The rest are internal,
# and are included by their path from the repository's root.
function(tilestitch_layer name)
  cmake_parse_arguments(ARG "" "" "USES;LIBRARIES" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND tilestitch_)
  add_library(tilestitch_${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_compile_features(tilestitch_${name} PUBLIC cxx_std_20)
  target_link_libraries(tilestitch_${name} PUBLIC ${ARG_USES}
                        PRIVATE tilestitch_internal ${ARG_LIBRARIES})
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(tilestitch_${name} PUBLIC
                               $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  endif()
  set_property(GLOBAL APPEND PROPERTY TILESTITCH_LAYERS ${name})
endfunction()

# What it takes to include internal headers.
add_library(tilestitch_internal INTERFACE)
target_include_directories(tilestitch_internal INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(tilestitch_internal INTERFACE fmt::fmt)
