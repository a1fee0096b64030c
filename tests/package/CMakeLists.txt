# A user's project. tests/python/test_package.py copies it out of the tree, and builds it there.
cmake_minimum_required(VERSION 3.22)
project(user CXX)

add_executable(app app.cpp)
include(link_app.cmake)  # What the docs say.

add_executable(server server.cpp)
target_link_libraries(server PRIVATE tilestitch::runtime)
