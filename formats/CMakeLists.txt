tilestitch_layer(formats npy.cpp npy_header.cpp safetensors.cpp stored_tensor.cpp
  USES runtime
  LIBRARIES $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
