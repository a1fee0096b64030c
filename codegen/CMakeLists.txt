tilestitch_layer(codegen EXCEPT cpu/clang.cpp cpu/without_clang.cpp cpu/without_polly.cpp
                 USES compiler kernels)

# A program links one of these two, which define compile_object().
add_library(tilestitch_clang OBJECT)
tilestitch_llvm_source(clang cpu/clang.cpp OTHERWISE cpu/without_clang.cpp)
add_library(tilestitch_no_clang OBJECT cpu/without_clang.cpp)
foreach(choice clang no_clang)
  target_link_libraries(tilestitch_${choice} PRIVATE tilestitch_codegen tilestitch_internal)
endforeach()
if(TILESTITCH_LLVM STREQUAL static)
  if(SKBUILD)
    include(${PROJECT_SOURCE_DIR}/cmake/private_llvm.cmake)
    tilestitch_llvm_source(llvm cpu/without_polly.cpp)
  else()
    tilestitch_llvm_source(clang cpu/without_polly.cpp)
  endif()
endif()
