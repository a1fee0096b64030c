// Control flow, cooperation between threads, and the spaces of memory.
#include <array>

#include "tests/support.h"

namespace simulator::test {
namespace {

const Module& execution_kernels() {
  static const Module loaded(R"(
    KERNEL collatz(int* out) {
      int steps = 0;
      for (int x = threadIdx.x + 1; x != 1; ++steps) x = x % 2 ? 3 * x + 1 : x / 2;
      if (threadIdx.x >= 40) return;
      out[threadIdx.x] = __shfl_xor_sync(~0U, steps, 1);
    }
    KERNEL cooperate(int* out) {
      int t = threadIdx.x;
      out += 8 * t;
      out[0] = __shfl_up_sync(~0U, t, 3, 8);
      out[1] = __shfl_down_sync(~0U, t, 5);
      out[2] = __shfl_sync(~0U, t, 18, 16);
      out[3] = __ballot_sync(~0U, t % 3 == 0);
      out[4] = __any_sync(~0U, t == 40) + 2 * __all_sync(~0U, t < 60);
      out[5] = __reduce_add_sync(t % 2 ? 0xAAAAAAAA : 0x55555555, t);
      out[6] = __syncthreads_count(t % 4 == 0);
      out[7] = __syncthreads_or(t == 63) + 2 * __syncthreads_and(t != 5);
    }
    KERNEL sum(const float* in, int count, float* total, int* largest) {
      __shared__ float partial[4];
      __shared__ int best;
      if (threadIdx.x == 0) best = 0;
      __syncthreads();
      float x = 0;
      for (int i = blockIdx.x * 128 + threadIdx.x; i < count; i += gridDim.x * 128) {
        x += in[i];
        atomicMax(&best, int(in[i]));
      }
      for (int step = 16; step > 0; step /= 2) x += __shfl_xor_sync(~0U, x, step);
      if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
      __syncthreads();
      if (threadIdx.x < 4) atomicAdd(total, partial[threadIdx.x]);
      if (threadIdx.x == 0) atomicMax(largest, best);
    }
    struct Record { char sign; long long terms[3]; int* out; };
    __constant__ int kPrimes[] = {2, 3, 5, 7};
    __device__ int hundreds[] = {100, 200};
    __device__ int* second = hundreds + 1;
    __device__ __noinline__ Record add(Record record, int i, const int* amount) {
      record.terms[i % 3] += *amount;
      return record;
    }
    KERNEL spaces(Record record) {
      __shared__ int shared[32];
      int t = threadIdx.x, local = kPrimes[t % 4];
      shared[t] = 10 * t;
      if (t % 5 != 0) record = add(record, t, t < 10 ? &local : t < 20 ? &shared[t] : second);
      record.out[t] = record.sign * record.terms[t % 3];
    }
    KERNEL choose(int* out) {
      switch (threadIdx.x) {
        case 0: atomicAdd(out, 5); break;
        case 1: atomicOr(out + 1, 6); break;
        case 2: atomicExch(out + 2, 7); break;
        case 3: atomicCAS(out + 3, 1, 8); break;
        case 4: atomicMin(out + 4, -9); break;
        case 5: atomicXor(out + 5, 3); break;
        case 6: atomicInc((unsigned*)out + 6, 1); break;
        case 7: atomicCAS((unsigned short*)(out + 7) + 1, 0, 2); break;
      }
    }
  )");
  return loaded;
}

}  // namespace

TEST_CASE_METHOD(OnGpu, "lanes that part in a loop meet again", "[instructions]") {
  const CUdeviceptr out = allocate(40 * sizeof(int));
  must(execution_kernels().run("collatz", {1, 50}, out));
  const auto steps_of_neighbour = [](int t) {
    int steps = 0;
    for (int x = (t ^ 1) + 1; x != 1; ++steps) x = x % 2 == 1 ? 3 * x + 1 : x / 2;
    return steps;
  };
  CHECK(download<int>(out, 40) == tabulate(40, steps_of_neighbour));
}

TEST_CASE_METHOD(OnGpu, "shuffles, votes and counting barriers", "[instructions]") {
  using Results = std::array<int, 8>;
  const CUdeviceptr out = allocate(64 * sizeof(Results));
  must(execution_kernels().run("cooperate", {1, 64}, out));
  CHECK(download<Results>(out, 64) == tabulate(64, [](int t) {
          return Results{t % 8 >= 3 ? t - 3 : t,
                         t % 32 < 27 ? t + 5 : t,
                         t / 16 * 16 + 2,
                         int(t < 32 ? 0x49249249 : 0x92492492),
                         t < 32 ? 2 : 1,
                         240 + 16 * (t / 32 * 32 + t % 2),
                         16,
                         1};
        }));
}

TEST_CASE_METHOD(OnGpu, "a reduction over several blocks", "[instructions]") {
  const CUdeviceptr in = upload(tabulate(1000, [](int i) { return float(i); }));
  const CUdeviceptr total = upload<float>({0});
  const CUdeviceptr largest = upload<int>({0});
  must(execution_kernels().run("sum", {3, 128}, in, 1000, total, largest));
  CHECK(download<float>(total, 1)[0] == 499500);
  CHECK(download<int>(largest, 1)[0] == 999);
}

TEST_CASE_METHOD(OnGpu, "a call takes structs, and pointers into any space", "[instructions]") {
  struct Record {
    signed char sign;
    std::array<long long, 3> terms;
    CUdeviceptr out;
  };
  const Record record = {-1, {1000, 2000, 3000}, allocate(32 * sizeof(int))};
  must(execution_kernels().run("spaces", {}, record));
  CHECK(download<int>(record.out, 32) == tabulate(32, [](int t) {
          const int far = t < 20 ? 10 * t : 200;
          const int amount = t < 10 ? std::array{2, 3, 5, 7}[t % 4] : far;
          return -1000 * (t % 3 + 1) - (t % 5 == 0 ? 0 : amount);
        }));
}

TEST_CASE_METHOD(OnGpu, "a switch leads each lane to its own atomic", "[instructions]") {
  const CUdeviceptr out = upload(std::vector(8, 1));
  must(execution_kernels().run("choose", {}, out));
  CHECK(download<int>(out, 8) == std::vector{6, 7, 7, 8, -9, 2, 0, 0x20001});
}

}  // namespace simulator::test
