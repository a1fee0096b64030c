tilestitch_layer(autotune
  cost_model.cpp cpu_cost_model.cpp cpu_space.cpp gpu_cost_model.cpp gpu_space.cpp
  machine.cpp record.cpp search.cpp space.cpp test_bench.cpp tuner.cpp
  USES codegen)
