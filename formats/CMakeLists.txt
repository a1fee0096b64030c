tilestitch_layer(formats USES runtime LIBRARIES $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
