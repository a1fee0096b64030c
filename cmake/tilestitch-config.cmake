# Defines tilestitch::tilestitch and tilestitch::runtime.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(TBB)
include(${CMAKE_CURRENT_LIST_DIR}/tilestitch-targets.cmake)
