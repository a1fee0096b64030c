tilestitch_layer(onnx USES compiler formats)
target_include_directories(tilestitch_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
