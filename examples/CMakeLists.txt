foreach(example generate sharded_mlp train_classifier transformer_block)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE tilestitch::tilestitch)
endforeach()
