tilestitch_layer(api
  compiled_graph.cpp jit.cpp trace.cpp value.cpp
  USES autotune)

add_library(tilestitch::tilestitch ALIAS tilestitch_api)
