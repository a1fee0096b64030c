# Writes OUTPUT, which defines source_digest() from the files in SOURCES.
foreach(source ${SOURCES})
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 digest "${hashes}")
file(WRITE ${OUTPUT} "#include \"driver/source_digest.h\"\n"
                     "std::string_view tilestitch::source_digest() { return \"${digest}\"; }\n")
