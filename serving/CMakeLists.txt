file(GLOB c_interface RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} c/*.cpp)
tilestitch_layer(serving EXCEPT ${c_interface} USES driver onnx)
add_subdirectory(c)
