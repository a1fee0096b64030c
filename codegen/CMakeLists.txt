tilestitch_layer(codegen
  config.cpp cpu_anchors.cpp cpu_function.cpp cpu_loops.cpp cpu_prefetch.cpp cpu_stages.cpp
  emit.cpp expressions.cpp kernel_store.cpp nvrtc.cpp toolchain.cpp transposition.cpp
  cuda/anchor_writer.cpp cuda/attention.cpp cuda/library.cpp cuda/maps.cpp cuda/matmul.cpp
  cuda/module_writer.cpp cuda/points.cpp cuda/rows.cpp cuda/squares.cpp
  USES compiler kernels)

# A program links one of these two, which define compile_object().
add_library(tilestitch_clang OBJECT)
tilestitch_llvm_source(clang clang.cpp OTHERWISE without_clang.cpp)
add_library(tilestitch_no_clang OBJECT without_clang.cpp)
foreach(choice clang no_clang)
  target_link_libraries(tilestitch_${choice} PRIVATE tilestitch_codegen tilestitch_internal)
endforeach()
if(TILESTITCH_LLVM STREQUAL static)
  target_compile_definitions(tilestitch_clang PRIVATE TILESTITCH_STATIC_LLVM)
endif()
