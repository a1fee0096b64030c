tilestitch_layer(base)
target_include_directories(tilestitch_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
