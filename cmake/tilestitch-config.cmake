# Defines tilestitch::c, tilestitch::tilestitch and tilestitch::runtime. A wheel has only the first.
# So does `COMPONENTS c`, which needs no other package.
include(${CMAKE_CURRENT_LIST_DIR}/tilestitch-c-targets.cmake)

if(NOT "${tilestitch_FIND_COMPONENTS}" STREQUAL "c"
   AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/tilestitch-targets.cmake)
  include(CMakeFindDependencyMacro)
  find_dependency(fmt)
  find_dependency(TBB)
  include(${CMAKE_CURRENT_LIST_DIR}/tilestitch-targets.cmake)
endif()
