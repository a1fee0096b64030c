tilestitch_layer(formats USES runtime LIBRARIES $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(tilestitch_formats SYSTEM PUBLIC $<BUILD_INTERFACE:${DLPACK_INCLUDE_DIR}>)
