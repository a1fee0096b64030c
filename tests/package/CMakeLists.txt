# A user's project. tests/python/test_package.py copies it out of the tree, and builds it there.
cmake_minimum_required(VERSION 3.22)
project(user CXX)

add_executable(app app.cpp)
include(link_app.cmake)  # What the docs say.

add_executable(server server.cpp)
target_link_libraries(server PRIVATE tilestitch::runtime)

# The programs of tests/released. Each is compiled once, and linked to both targets.
file(GLOB programs RELATIVE ${PROJECT_SOURCE_DIR} released_*/program.cpp)
foreach(program ${programs})
  cmake_path(GET program PARENT_PATH name)
  add_library(${name} OBJECT ${program})
  target_link_libraries(${name} PRIVATE tilestitch::runtime)
  foreach(target tilestitch runtime)
    add_executable(${name}_${target} $<TARGET_OBJECTS:${name}>)
    target_link_libraries(${name}_${target} PRIVATE tilestitch::${target})
  endforeach()
endforeach()
