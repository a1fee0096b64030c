# A script for private_llvm.cmake. For each symbol of LLVM or Clang that the files CALLERS need, it
# writes the linker's options into the files EXPORTS and IMPORTS.
execute_process(COMMAND ${NM} --undefined-only --format=posix ${CALLERS}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[A-Za-z0-9_]+ U" symbols "${listing}")
list(TRANSFORM symbols REPLACE " U" "")
list(FILTER symbols INCLUDE REGEX "^LLVM|^_Z.*[A-Z](4llvm|5clang)")
list(REMOVE_DUPLICATES symbols)

file(WRITE ${EXPORTS} "")
file(WRITE ${IMPORTS} "")
foreach(symbol ${symbols})
  file(APPEND ${EXPORTS} "--undefined=${symbol} --defsym=__wrap_${symbol}=${symbol}\n")
  file(APPEND ${IMPORTS} "--wrap=${symbol}\n")
endforeach()
