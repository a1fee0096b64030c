tilestitch_layer(codegen
  clang.cpp config.cpp cpu_anchors.cpp cpu_function.cpp cpu_loops.cpp
  cpu_prefetch.cpp cpu_stages.cpp emit_cpu.cpp emit_cuda.cpp expressions.cpp kernel_store.cpp
  nvrtc.cpp
  USES compiler kernels
  LIBRARIES ${CLANG_LIBRARY} tilestitch_llvm ${CMAKE_DL_LIBS})
