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
target_link_libraries(tilestitch_internal INTERFACE ${TILESTITCH_FMT})

# Has each target in FOLDER and below it compile the sources of one folder as one file. Most of a
# file's time goes into the standard headers, so this builds three times as fast. The price is that
# names in anonymous namespaces must be unique within a folder. -DCMAKE_UNITY_BUILD=OFF turns it off.
function(tilestitch_compile_by_folder folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    foreach(source ${sources})
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      cmake_path(GET source PARENT_PATH group)
      cmake_path(GET group FILENAME group)
      string(FIND ${source} ${PROJECT_BINARY_DIR}/ generated)
      if(NOT generated EQUAL 0)
        set_source_files_properties(${source} DIRECTORY ${folder} PROPERTIES UNITY_GROUP ${group})
      endif()
    endforeach()
  endforeach()
  get_directory_property(inner DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(it ${inner})
    tilestitch_compile_by_folder(${it})
  endforeach()
endfunction()
