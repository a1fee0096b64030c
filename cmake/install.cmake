# What `cmake --install` puts down, and find_package(tilestitch) finds, beside the C interface.
include(GNUInstallDirs)

get_property(layers GLOBAL PROPERTY TILESTITCH_LAYERS)
foreach(name ${layers} internal clang no_clang)
  set_target_properties(tilestitch_${name} PROPERTIES EXPORT_NAME detail_${name})
  install(TARGETS tilestitch_${name} EXPORT tilestitch
          ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/tilestitch
          OBJECTS DESTINATION ${CMAKE_INSTALL_LIBDIR}/tilestitch)
endforeach()
install(DIRECTORY include/ TYPE INCLUDE)
install(TARGETS tilestitch_public_tilestitch tilestitch_public_runtime EXPORT tilestitch
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tilestitch_command)

install(EXPORT tilestitch NAMESPACE tilestitch:: FILE tilestitch-targets.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tilestitch)
