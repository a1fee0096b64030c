set(headers
  common.h cpu/attention.h cpu/few_queries.h cpu/left.h cpu/loops.h cpu/math.h cpu/matmul.h
  cpu/memory.h cpu/ops.h cpu/pack.h cpu/pairs.h cpu/probes.h cpu/sort.h cpu/tile.h cpu/vector.h
  cuda/attention.h cuda/matmul.h cuda/memory.h cuda/ops.h cuda/probes.h cuda/rows.h
  cuda/softmax.h cuda/tensor_cores.h cuda/tiles.h)

add_custom_command(
  OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp
          -P embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS embed.cmake ${headers}
  VERBATIM)

tilestitch_layer(kernels ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
