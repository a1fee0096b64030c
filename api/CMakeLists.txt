set(patterns)
foreach(layer api autotune base codegen compiler formats kernels runtime)
  list(APPEND patterns ${PROJECT_SOURCE_DIR}/${layer}/*.cpp ${PROJECT_SOURCE_DIR}/${layer}/*.h)
endforeach()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
add_custom_command(
  OUTPUT source_digest.cpp
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${sources}" -DOUTPUT=source_digest.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/source_digest.cmake
  DEPENDS source_digest.cmake ${sources}
  VERBATIM)

tilestitch_layer(api
  churn.cpp compiled_graph.cpp frozen_weights.cpp jit.cpp packed_files.cpp partial_lowering.cpp
  profile.cpp seed.cpp traced_graph.cpp tracing.cpp ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp
  compilation/archive.cpp compilation/blueprint.cpp compilation/compilation.cpp
  compilation/occasion.cpp compilation/pipeline.cpp compilation/plan_cache.cpp
  compilation/recorder.cpp compilation/report.cpp
  distributed/gpu_links.cpp distributed/lockstep.cpp distributed/mesh.cpp
  distributed/named_placements.cpp distributed/ranks.cpp distributed/sharded_call.cpp
  distributed/sharded_function.cpp distributed/sharded_graph.cpp distributed/sharded_program.cpp
  distributed/shards.cpp
  operators/call.cpp operators/control.cpp operators/elementwise.cpp operators/structured.cpp
  operators/views.cpp
  saved/entry_point.cpp saved/loaded_program.cpp saved/ports.cpp
  saved/program.cpp saved/read_program.cpp saved/save.cpp saved/signature.cpp saved/write_program.cpp
  tracer/bodies.cpp tracer/calls.cpp tracer/record_function.cpp tracer/recording.cpp
  tracer/replay.cpp tracer/symbols.cpp tracer/ties.cpp tracer/trace.cpp
  USES autotune formats)

# The two targets that users link. They differ only in whether they can compile a CPU kernel.
function(tilestitch_public_target name compiler)
  add_library(tilestitch_public_${name} INTERFACE)
  add_library(tilestitch::${name} ALIAS tilestitch_public_${name})
  set_target_properties(tilestitch_public_${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(tilestitch_public_${name} INTERFACE
    "$<TARGET_OBJECTS:$<TARGET_NAME:tilestitch_${compiler}>>" tilestitch_api ${ARGN})
endfunction()
tilestitch_public_target(tilestitch clang ${CLANG_LIBRARIES})
tilestitch_public_target(runtime no_clang)
