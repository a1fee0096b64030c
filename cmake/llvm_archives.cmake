# The libraries and link options of TILESTITCH_LLVM=static.

function(tilestitch_llvm_config result)
  execute_process(COMMAND ${TILESTITCH_LLVM_ROOT}/bin/llvm-config --link-static ${ARGN}
                  OUTPUT_VARIABLE words ERROR_VARIABLE errors RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "TILESTITCH_LLVM is static, but ${TILESTITCH_LLVM_ROOT}/bin/llvm-config "
                        "failed (${status}).\n${errors}")
  endif()
  separate_arguments(words UNIX_COMMAND "${words}")
  set(${result} ${words} PARENT_SCOPE)
endfunction()

# Sets RESULT to the archives of these components, and of all that they use, in link order. Each
# version of LLVM has only some of them.
function(tilestitch_llvm_archives result)
  tilestitch_llvm_config(components --components)
  list(JOIN ARGN | wanted)
  list(FILTER components INCLUDE REGEX "^(${wanted})$")
  tilestitch_llvm_config(names --libnames ${components})
  list(FILTER names EXCLUDE REGEX Polly)  # See codegen/cpu/without_polly.cpp.
  list(TRANSFORM names PREPEND ${llvm_lib}/)
  set(${result} ${names} PARENT_SCOPE)
endfunction()

set(llvm_lib ${TILESTITCH_LLVM_ROOT}/lib)

# llvm-config also lists Z3 and libxml2, which nothing that we call uses.
tilestitch_llvm_config(listed --system-libs support)
set(system)
foreach(name_and_version z.so.1 zstd.so.1 tinfo.so.6)
  string(REGEX REPLACE "\\..*" "" name ${name_and_version})
  if(listed MATCHES "(-l|/lib)${name}($|[;.])")
    find_library(TILESTITCH_LIB_${name} NAMES ${name} lib${name_and_version} HINTS ${llvm_lib}
                 REQUIRED)
    list(APPEND system ${TILESTITCH_LIB_${name}})
  endif()
endforeach()

set(for_loading orcjit x86codegen aarch64codegen)
tilestitch_llvm_archives(LLVM_LIBRARIES ${for_loading})
tilestitch_llvm_archives(for_compiling ${for_loading} coverage "frontend.*" hipstdpar irprinter lto
                         option passes plugins windowsdriver)

set(CLANG_LIBRARIES ${llvm_lib}/libclangCodeGen.a)
foreach(part Frontend Driver Options Parse Serialization Sema APINotes Edit AnalysisLifetimeSafety
             Analysis ASTMatchers AST Lex Basic Support)
  if(EXISTS ${llvm_lib}/libclang${part}.a)
    list(APPEND CLANG_LIBRARIES ${llvm_lib}/libclang${part}.a)
  endif()
endforeach()
list(APPEND CLANG_LIBRARIES ${for_compiling})

# Triton and JAX bring their own LLVM, whose symbols must not meet ours.
list(TRANSFORM CLANG_LIBRARIES REPLACE ".*/" "" OUTPUT_VARIABLE hidden)
list(JOIN hidden : hidden)
set(LLVM_LINK_OPTIONS LINKER:--exclude-libs=${hidden} LINKER:--gc-sections)

list(APPEND LLVM_LIBRARIES ${system})
list(APPEND CLANG_LIBRARIES ${system})

# A wheel links the archives once, in private_llvm.cmake, and the rest links that library.
if(SKBUILD)
  set(LLVM_ARCHIVES ${CLANG_LIBRARIES})
  set(LLVM_LIBRARIES "")
  set(CLANG_LIBRARIES tilestitch_llvm)
endif()
