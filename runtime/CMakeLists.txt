tilestitch_layer(runtime
  EXCEPT cpu/detect.cpp cpu/detect_without_llvm.cpp cpu/linker.cpp cpu/linker_without_llvm.cpp
  USES base
  LIBRARIES ${LLVM_LIBRARIES} TBB::tbb ${CMAKE_DL_LIBS})

tilestitch_llvm_source(runtime cpu/detect.cpp OTHERWISE cpu/detect_without_llvm.cpp)
tilestitch_llvm_source(runtime cpu/linker.cpp OTHERWISE cpu/linker_without_llvm.cpp)
target_link_options(tilestitch_runtime INTERFACE ${LLVM_LINK_OPTIONS})
