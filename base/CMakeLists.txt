tilestitch_layer(base
  check.cpp counters.cpp draft.cpp dump.cpp file_formats.cpp files.cpp gate.cpp guard.cpp hash.cpp
  interruption.cpp layout.cpp locks.cpp logging.cpp number.cpp origin.cpp placements.cpp
  settings.cpp shape.cpp sym.cpp sym_algebra.cpp text.cpp)
target_include_directories(tilestitch_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
