# The component `c`: libtilestitch.so, its header, and the files by which CMake and pkg-config find
# them. A wheel has it in the package's folder.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(SKBUILD)
  set(libraries tilestitch/lib)
  set(headers tilestitch/include)
  # A wheel's user has no reason to have this header.
  install(FILES ${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION ${headers}/dlpack COMPONENT c)
  # A wheel cannot hold the symbolic link that -ltilestitch finds, so this is a linker script.
  file(GENERATE OUTPUT libtilestitch.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:tilestitch_c>)\n")
  install(FILES ${PROJECT_BINARY_DIR}/libtilestitch.so DESTINATION ${libraries} COMPONENT c)
  set(link NAMELINK_SKIP)
else()
  set(libraries ${CMAKE_INSTALL_LIBDIR})
  set(headers ${CMAKE_INSTALL_INCLUDEDIR})
  if(NOT DLPACK_INCLUDE_DIR IN_LIST CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
    target_include_directories(tilestitch_c INTERFACE $<INSTALL_INTERFACE:${DLPACK_INCLUDE_DIR}>)
    set(dlpack_flag -I${DLPACK_INCLUDE_DIR})
  endif()
  set(link "")
endif()

install(TARGETS tilestitch_c EXPORT tilestitch_c
        LIBRARY DESTINATION ${libraries} COMPONENT c ${link} INCLUDES DESTINATION ${headers})
install(FILES include/tilestitch/c_api.h DESTINATION ${headers}/tilestitch COMPONENT c)

install(EXPORT tilestitch_c NAMESPACE tilestitch:: FILE tilestitch-c-targets.cmake
        DESTINATION ${libraries}/cmake/tilestitch COMPONENT c)
write_basic_package_version_file(tilestitch-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tilestitch-config.cmake ${PROJECT_BINARY_DIR}/tilestitch-config-version.cmake
        DESTINATION ${libraries}/cmake/tilestitch COMPONENT c)

# Its paths are relative, so that the prefix can be moved.
cmake_path(ABSOLUTE_PATH libraries BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
cmake_path(ABSOLUTE_PATH headers BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE to)
file(RELATIVE_PATH to_headers ${from}/pkgconfig ${to})
configure_file(cmake/tilestitch.pc.in tilestitch.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilestitch.pc DESTINATION ${libraries}/pkgconfig COMPONENT c)
