# Writes OUTPUT, which defines embedded_headers() with the text of each of HEADERS.
set(entries "")
foreach(header IN LISTS HEADERS)
  file(READ ${header} text)
  string(APPEND entries "      {\"kernels/${header}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"kernels/embedded.h\"

std::span<const tilestitch::EmbeddedHeader> tilestitch::embedded_headers() {
  static constexpr EmbeddedHeader kHeaders[] = {
${entries}  };
  return kHeaders;
}
")
