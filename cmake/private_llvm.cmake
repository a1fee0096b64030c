# libtilestitch_llvm.so: the one copy of LLVM and Clang in a self-contained wheel, which the Python
# extension and libtilestitch.so share.
#
# It exports only what we call, each as __wrap_NAME, and its users are linked with --wrap=NAME. So
# no other LLVM in the process can take its place.
set(for_library ${CMAKE_CURRENT_BINARY_DIR}/llvm_exports.rsp)
set(for_users ${CMAKE_CURRENT_BINARY_DIR}/llvm_imports.rsp)
set(callers $<TARGET_FILE:tilestitch_runtime> $<TARGET_OBJECTS:tilestitch_clang>)
add_custom_command(
  OUTPUT ${for_library} ${for_users}
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DCALLERS=${callers}" -DEXPORTS=${for_library}
          -DIMPORTS=${for_users} -P ${CMAKE_CURRENT_LIST_DIR}/llvm_symbols.cmake
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/llvm_symbols.cmake tilestitch_clang ${callers}
  VERBATIM)
file(CONFIGURE OUTPUT llvm.map CONTENT "{ global: __wrap_*; local: *; };")

add_library(tilestitch_llvm SHARED ${for_library})
target_link_libraries(tilestitch_llvm PRIVATE ${LLVM_ARCHIVES})
# After LINKER:, the compiler would read these files itself.
target_link_options(tilestitch_llvm
  PRIVATE -Wl,@${for_library} LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/llvm.map
          LINKER:--gc-sections,--no-undefined
  INTERFACE -Wl,@${for_users})
set_target_properties(tilestitch_llvm PROPERTIES
  LINK_DEPENDS ${for_library} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tilestitch_llvm LIBRARY DESTINATION tilestitch/lib)
