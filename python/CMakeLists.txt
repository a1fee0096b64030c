# With wheel.py-api=cp312, scikit-build-core names the component that nanobind's STABLE_ABI needs.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core ${abi} NB_SUPPRESS_WARNINGS
  bindings/generator.cpp bindings/gil.cpp bindings/graph.cpp bindings/module.cpp bindings/operators.cpp
  bindings/process_group.cpp bindings/quantize.cpp bindings/sharded.cpp
  bindings/profile.cpp bindings/program.cpp bindings/saved.cpp bindings/tensors.cpp)
target_link_libraries(_core PRIVATE tilestitch_tools tilestitch::tilestitch tilestitch_internal)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib INSTALL_RPATH_USE_LINK_PATH ON)
# Another LLVM in the process must not take the place of any function of ours.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__core; local: *; };")
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)

nanobind_add_stub(core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core>
                  DEPENDS _core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tilestitch)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION tilestitch)
  if(TILESTITCH_NOTICES)  # A folder with the licences of what the wheel carries.
    install(DIRECTORY ${TILESTITCH_NOTICES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  endif()
  # The executable starts sooner, but would be a second copy of a static LLVM.
  if(TILESTITCH_LLVM STREQUAL static)
    set_target_properties(tilestitch_command PROPERTIES EXCLUDE_FROM_ALL ON)
    install(PROGRAMS command.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME tilestitch)
  else()
    install(TARGETS tilestitch_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
  endif()
endif()
