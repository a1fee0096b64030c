tilestitch_layer(runtime
  affinity.cpp arena_layout.cpp arena_pool.cpp call.cpp call_buffers.cpp device.cpp executable.cpp
  foreign.cpp guard_pages.cpp host.cpp launch.cpp launch_log.cpp llvm_use.cpp memory.cpp plan.cpp
  quotas.cpp schedule.cpp strided.cpp strided_copy.cpp target.cpp tensor.cpp threads.cpp
  cache/bundle.cpp cache/claim.cpp cache/disk_cache.cpp cache/entry.cpp cache/eviction.cpp
  cache/trust.cpp
  comm/collective.cpp comm/communicator.cpp comm/mpi.cpp comm/mpi_library.cpp comm/mpi_notices.cpp
  comm/nccl.cpp comm/shared_memory.cpp comm/threads.cpp
  cuda/copy.cpp cuda/cublaslt.cpp cuda/driver.cpp cuda/fault_watch.cpp cuda/gpu.cpp
  cuda/module.cpp cuda/replays.cpp cuda/sequence.cpp cuda/targets.cpp cuda/work.cpp
  USES base
  LIBRARIES ${LLVM_LIBRARIES} TBB::tbb ${CMAKE_DL_LIBS})

tilestitch_llvm_source(runtime cpu.cpp OTHERWISE cpu_without_llvm.cpp)
tilestitch_llvm_source(runtime linker.cpp OTHERWISE linker_without_llvm.cpp)
target_link_options(tilestitch_runtime INTERFACE ${LLVM_LINK_OPTIONS})
