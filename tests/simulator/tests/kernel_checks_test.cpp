// Each kernel here is correct until its last parameter plants a bug, which the simulator must
// catch.
#include "tests/support.h"

namespace simulator::test {
namespace {

constexpr const char* kPlantedSource = R"(
  #define PLANTED(name) KERNEL name(int* data, int bug)
  #define T threadIdx.x
  extern __shared__ int dynamic[];

  PLANTED(write_past_end) { data[T + 64 + bug] = 1; }
  PLANTED(read_before_start) { data[64 + T] = data[int(T) - bug]; }
  PLANTED(null_pointer) { (bug ? (int*)(bug - 1LL) : data)[T] = 1; }
  PLANTED(misaligned_vector) { if (T == 0) *(int4*)(data + 16) = *(int4*)(data + bug); }
  PLANTED(past_dynamic_shared) { dynamic[T + bug] = 1; }
  PLANTED(past_static_shared) {
    __shared__ int fixed[64];
    fixed[T + bug] = T;
    __syncthreads();
    data[T] = fixed[63 - T];
  }
  PLANTED(past_local) {
    int table[8];
    for (int i = 0; i < 8; ++i) table[i] = data[i];
    data[64 + T] = table[T % 8 + bug];
  }
  PLANTED(uninitialised_shared) {
    if (T >= bug) dynamic[T] = 1;
    __syncthreads();
    data[T] = dynamic[T];
  }
  PLANTED(read_after_write) {
    dynamic[T] = 0;
    __syncthreads();
    dynamic[T] = data[T];
    if (!bug) __syncthreads();
    data[T] = dynamic[T ^ 32];
  }
  PLANTED(write_after_read) {
    dynamic[T] = T;
    __syncthreads();
    data[T] = dynamic[0];
    if (bug) __syncwarp(); else __syncthreads();
    if (T == 0) dynamic[0] = 5;
  }
  PLANTED(write_after_write) { dynamic[0] = T * bug; }
  PLANTED(lanes_in_lockstep) {
    dynamic[T] = T;
    if (!bug) __syncwarp();
    data[T] = dynamic[T ^ 1];
  }
  PLANTED(read_beside_atomic) {
    if (T == 0) dynamic[0] = 0;
    __syncthreads();
    atomicAdd(dynamic, 1);
    if (!bug) __syncthreads();
    data[T] = dynamic[0];
  }
  PLANTED(barrier_in_branch) {
    if (T % 2 >= bug) asm volatile("bar.sync 0;" ::: "memory");
    data[T] = 1;
    __syncthreads();
  }
  PLANTED(barrier_skipped_by_warp) {
    if (T / 32 >= bug) asm volatile("bar.sync 0;" ::: "memory");
    data[T] = 1;
    __syncthreads();
  }
  PLANTED(lane_outside_mask) { data[T] = __shfl_sync(~0U << bug, T, 5); }

  __device__ void fetch(int* to, int* from, int bytes) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2; cp.async.commit_group;"
        :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(bytes) : "memory");
  }
  PLANTED(wait_too_shallow) {
    fetch(dynamic + T / 2 + T % 2 * 32, data, 4);
    if (bug) asm volatile("cp.async.commit_group; cp.async.wait_group 2;" ::: "memory");
    else asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    data[64 + T] = dynamic[T];
  }
  PLANTED(wait_without_barrier) {
    fetch(dynamic + T, data, 4);
    asm volatile("cp.async.wait_all;" ::: "memory");
    if (!bug) __syncthreads();
    data[64 + T] = dynamic[T ^ 1];
  }
  PLANTED(fetch_past_end) { fetch(dynamic + T, data + 128, 4 * bug); }
  KERNEL fetch_part(int* data) {
    fetch(dynamic + T, data + T, T);
    asm volatile("cp.async.wait_all;" ::: "memory");
    data[T] = dynamic[T];
  }

  PLANTED(blocks_write) { data[T] = blockIdx.x * bug + 1; }
  PLANTED(blocks_read_and_write) {
    data[blockIdx.x * 64 + T] = data[(blockIdx.x ^ bug) * 64 + T] + 1;
  }
  PLANTED(blocks_share_bytes) {
    if (T == 0) ((char*)data)[blockIdx.x * (1 - bug)] = blockIdx.x + 1;
  }
  PLANTED(blocks_accumulate) { if (T == 0) { if (bug) ++*data; else atomicAdd(data, 1); } }
  PLANTED(last_block_without_fence) {
    if (T != 0) return;
    data[1 + blockIdx.x] = 7;
    if (!bug) __threadfence();
    if (atomicAdd(data, 1) == 1) data[3] = data[2 - blockIdx.x];
  }
)";

const Module& planted_kernels() {
  static const Module loaded(kPlantedSource);
  return loaded;
}

struct Plant {
  const char* kernel;
  CUresult error;
  const char* fragment;
  unsigned blocks = 1;
};

constexpr Plant kPlants[] = {
    {"write_past_end", CUDA_ERROR_ILLEGAL_ADDRESS, "of an allocation of 512"},
    {"read_before_start", CUDA_ERROR_ILLEGAL_ADDRESS, "at offset -4"},
    {"null_pointer", CUDA_ERROR_ILLEGAL_ADDRESS, "neither device nor pinned"},
    {"misaligned_vector", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: 16 bytes"},
    {"past_dynamic_shared", CUDA_ERROR_ILLEGAL_ADDRESS, "offset 256 of 256 dynamic"},
    {"past_static_shared", CUDA_ERROR_ILLEGAL_ADDRESS, "offset 256 of 256 static"},
    {"past_local", CUDA_ERROR_ILLEGAL_ADDRESS, "local memory"},
    {"uninitialised_shared", CUDA_ERROR_LAUNCH_FAILED, "uninitialised"},
    {"read_after_write", CUDA_ERROR_LAUNCH_FAILED, "race in shared memory"},
    {"write_after_read", CUDA_ERROR_LAUNCH_FAILED, "race in shared memory"},
    {"write_after_write", CUDA_ERROR_LAUNCH_FAILED, "race in shared memory"},
    {"lanes_in_lockstep", CUDA_ERROR_LAUNCH_FAILED, "race in shared memory"},
    {"read_beside_atomic", CUDA_ERROR_LAUNCH_FAILED, "race in shared memory"},
    {"barrier_in_branch", CUDA_ERROR_LAUNCH_FAILED, "wait elsewhere"},
    {"barrier_skipped_by_warp", CUDA_ERROR_LAUNCH_FAILED, "another warp is at"},
    {"lane_outside_mask", CUDA_ERROR_ILLEGAL_INSTRUCTION, "not in the mask"},
    {"wait_too_shallow", CUDA_ERROR_LAUNCH_FAILED, "in flight"},
    {"wait_without_barrier", CUDA_ERROR_LAUNCH_FAILED, "race in shared memory"},
    {"fetch_past_end", CUDA_ERROR_ILLEGAL_ADDRESS, "at offset 512"},
    {"blocks_write", CUDA_ERROR_LAUNCH_FAILED, "race between blocks", 2},
    {"blocks_read_and_write", CUDA_ERROR_LAUNCH_FAILED, "race between blocks", 2},
    {"blocks_share_bytes", CUDA_ERROR_LAUNCH_FAILED, "race between blocks", 2},
    {"blocks_accumulate", CUDA_ERROR_LAUNCH_FAILED, "race between blocks", 2},
    {"last_block_without_fence", CUDA_ERROR_LAUNCH_FAILED, "race between blocks", 2},
};

CUresult run(const std::string& kernel, int bug, unsigned blocks = 1) {
  return planted_kernels().run(kernel, {blocks, 64, 256}, upload(std::vector(128, 0)), bug);
}

}  // namespace

TEST_CASE_METHOD(OnGpu, "each planted bug is caught, and its correct twin runs", "[instructions]") {
  for (const Plant& plant : kPlants) {
    INFO(plant.kernel);
    CHECK(run(plant.kernel, 0, plant.blocks) == CUDA_SUCCESS);
    check_violation(run(plant.kernel, 1, plant.blocks), plant.error, plant.fragment);
  }
}

TEST_CASE_METHOD(OnGpu, "a violation names the kernel and the line, and its error sticks") {
  const CUresult result = run("write_past_end", 1);
  const std::string text = simulator_last_violation();
  CHECK(text.starts_with("kernel write_past_end"));
  CHECK(text.find("PTX line") != std::string::npos);
  CUdeviceptr address = 0;
  CHECK(cuMemAlloc(&address, 4) == result);
  use_gpu(1);
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
  use_gpu(0);
  check_violation(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "st.global");
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
}

TEST_CASE_METHOD(OnGpu, "cp.async fills with zeros what it does not read", "[instructions]") {
  const CUdeviceptr data = upload(std::vector(5, -1));
  must(planted_kernels().run("fetch_part", {1, 5, 20}, data));
  CHECK(download<int>(data, 5) == std::vector{0, 0xFF, 0xFFFF, 0xFFFFFF, -1});
}

}  // namespace simulator::test
