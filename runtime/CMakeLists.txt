tilestitch_layer(runtime
  arena_layout.cpp claim.cpp disk_cache.cpp eviction.cpp executable.cpp host.cpp launch.cpp
  launch_log.cpp linker.cpp memory.cpp plan.cpp schedule.cpp strided.cpp target.cpp tensor.cpp
  threads.cpp
  USES base
  LIBRARIES tilestitch_llvm TBB::tbb)
