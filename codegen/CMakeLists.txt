tilestitch_layer(codegen
  config.cpp cpu_anchors.cpp cpu_function.cpp cpu_loops.cpp cpu_prefetch.cpp cpu_stages.cpp
  emit.cpp expressions.cpp kernel_store.cpp nvrtc.cpp toolchain.cpp transposition.cpp
  cuda/anchor_writer.cpp cuda/attention.cpp cuda/library.cpp cuda/maps.cpp cuda/matmul.cpp
  cuda/module_writer.cpp cuda/points.cpp cuda/rows.cpp cuda/squares.cpp
  USES compiler kernels
  LIBRARIES ${CLANG_LIBRARIES} ${CMAKE_DL_LIBS})

tilestitch_llvm_source(codegen clang.cpp OTHERWISE without_clang.cpp)
