tilestitch_layer(runtime
  arena_layout.cpp executable.cpp host.cpp launch.cpp launch_log.cpp linker.cpp memory.cpp plan.cpp
  schedule.cpp strided.cpp target.cpp tensor.cpp threads.cpp
  cache/bundle.cpp cache/claim.cpp cache/disk_cache.cpp cache/entry.cpp cache/eviction.cpp
  comm/collective.cpp comm/communicator.cpp comm/mpi.cpp comm/shared_memory.cpp
  comm/threads.cpp
  USES base
  LIBRARIES tilestitch_llvm TBB::tbb ${CMAKE_DL_LIBS})
