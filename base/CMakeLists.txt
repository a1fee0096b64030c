tilestitch_layer(base)
target_include_directories(tilestitch_base SYSTEM PRIVATE ${UTF8_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
