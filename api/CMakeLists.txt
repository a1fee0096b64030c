tilestitch_layer(api
  compiled_graph.cpp frozen_weights.cpp jit.cpp partial_lowering.cpp pending_kernels.cpp profile.cpp
  report.cpp traced_graph.cpp tracing.cpp
  operators/call.cpp operators/control.cpp operators/elementwise.cpp operators/structured.cpp
  operators/views.cpp
  tracer/bodies.cpp tracer/calls.cpp tracer/record_function.cpp tracer/recording.cpp
  tracer/replay.cpp tracer/symbols.cpp tracer/ties.cpp tracer/trace.cpp
  USES autotune)

add_library(tilestitch::tilestitch ALIAS tilestitch_api)
