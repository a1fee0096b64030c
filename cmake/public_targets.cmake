# The two targets that users link. They differ only in whether they can compile a CPU kernel.
function(tilestitch_public_target name compiler)
  get_property(layers GLOBAL PROPERTY TILESTITCH_LAYERS)
  list(TRANSFORM layers PREPEND tilestitch_)
  list(REVERSE layers)
  add_library(tilestitch_public_${name} INTERFACE)
  add_library(tilestitch::${name} ALIAS tilestitch_public_${name})
  set_target_properties(tilestitch_public_${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(tilestitch_public_${name} INTERFACE
    "$<TARGET_OBJECTS:$<TARGET_NAME:tilestitch_${compiler}>>" ${layers} ${ARGN})
endfunction()

tilestitch_public_target(tilestitch clang ${CLANG_LIBRARIES})
tilestitch_public_target(runtime no_clang)
