tilestitch_layer(formats npy.cpp safetensors.cpp stored_tensor.cpp
  USES runtime
  LIBRARIES nlohmann_json::nlohmann_json)
