tilestitch_layer(base
  check.cpp counters.cpp dump.cpp files.cpp guard.cpp hash.cpp layout.cpp logging.cpp number.cpp
  origin.cpp placements.cpp settings.cpp shape.cpp sym.cpp sym_algebra.cpp)
target_include_directories(tilestitch_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
