// Hopper's instructions: their results against plain loops, and bugs planted in correct kernels.
#include "device/numbers.h"
#include "tests/support.h"

namespace simulator::test {
namespace {

// The tensor is 64 x 64 halves. All products are 64 x 8, in the registers d0 to d3.
constexpr const char* kHopperSource = R"(
  struct alignas(64) Map { char bytes[128]; };
  extern __shared__ __align__(1024) unsigned short memory[];
  using u64 = unsigned long long;
  #define T threadIdx.x
  #define TILE unsigned(__cvta_generic_to_shared(memory))
  #define FULL (TILE + 9216)
  #define EMPTY (TILE + 9224)
  #define DO(text, ...) asm volatile(text ";" :: __VA_ARGS__ : "memory")
  #define INIT(at, count) DO("mbarrier.init.shared.b64 [%0], %1", "r"(at), "r"(count))
  #define ARRIVE(at) DO("mbarrier.arrive.shared.b64 _, [%0]", "r"(at))
  #define EXPECT(bytes) DO("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1", "r"(FULL), "r"(bytes))
  #define AWAIT(at, parity) asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity" \
      ".shared.b64 p, [%0], %1; @!p bra again; }" :: "r"(at), "r"(parity) : "memory")
  #define COPY(to, x, y) DO("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::"   \
      "complete_tx::bytes [%0], [%1, {%2, %3}], [%4]", "r"(to), "l"(&map), "r"(x), "r"(y), "r"(FULL))
  #define SUMS DO(".reg .f32 d<4>; mov.f32 d0, 0f00000000; mov.f32 d1, d0; mov.f32 d2, d0;" \
                  "mov.f32 d3, d0")
  #define FENCE DO("wgmma.fence.sync.aligned")
  #define MULTIPLY(fields, transposed) DO("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 " \
      "{d0, d1, d2, d3}, %0, %0, 1, 1, 1, %1, %1", "l"(fields + TILE % 0x40000 / 16), "n"(transposed))
  #define COMMIT DO("wgmma.commit_group.sync.aligned")
  #define FINISH DO("wgmma.wait_group.sync.aligned 0")
  #define STORE DO("st.v2.f32 [%0], {d0, d1}; st.v2.f32 [%0 + 256], {d2, d3}", \
                   "l"(out + T % 128 / 32 * 128 + T % 32 * 2))
  constexpr u64 kRows = 1ULL << 62 | 64ULL << 32;

  __device__ void load(const Map& map, int width, int x, int y) {
    if (T == 0) {
      INIT(FULL, 1);
      DO("fence.proxy.async");
      EXPECT(8192);
      for (int left = 0; left < 64; left += width) COPY(TILE + 128 * left, x + left, y);
    }
    __syncthreads();
    AWAIT(FULL, 0);
  }
  KERNEL box(const __grid_constant__ Map map, unsigned short* out, int x, int y) {
    load(map, 64, x, y);
    for (int i = T; i < 4096; i += 32) out[i] = memory[i];
  }
  #define PRODUCT(name, transposed)                                               \
    KERNEL name(const __grid_constant__ Map map, float* out, int width, u64 fields) { \
      load(map, width, 0, 0);                                                     \
      SUMS; FENCE; MULTIPLY(fields, transposed); COMMIT; FINISH; STORE;           \
    }
  PRODUCT(k_major, 0)
  PRODUCT(mn_major, 1)

  KERNEL pipeline(const __grid_constant__ Map map, float* out, int bug) {
    if (T == 0) {
      INIT(FULL, 1);
      INIT(EMPTY, bug == 1 ? 5 : 4);
      if (bug != 2) DO("fence.mbarrier_init.release.cluster");
    }
    if (bug != 3) __syncthreads();
    if (T == 0) {
      for (int round = 0; round < 2; ++round) {
        AWAIT(EMPTY, round ^ 1);
        EXPECT(8192 + (bug == 4 ? 16 : bug == 5 ? -16 : 0));
        COPY(TILE + (bug == 6 ? 128 : 0), 0, 0);
      }
    }
    if (T < 128) return;
    SUMS;
    for (int round = 0; round < 2; ++round) {
      if (bug != 7 || round == 0) AWAIT(FULL, round);
      if (bug != 8 || round == 0) FENCE;
      if (bug != 9 || T < 224) MULTIPLY(kRows + (bug == 10 ? 8 : 0), 0);
      if (bug != 11) COMMIT;
      if (bug == 12 && T % 32 == 0) ARRIVE(EMPTY);
      if (bug == 13) DO("wgmma.wait_group.sync.aligned 1"); else FINISH;
      STORE;
      if (bug != 12 && T % 32 == 0) ARRIVE(EMPTY);
    }
  }

  KERNEL by_hand(const __grid_constant__ Map, float* out, int bug) {
    if (T < 128) {
      for (int i = T; i < 4096; i += 128) memory[i] = 0;
      if (bug != 1) DO("fence.proxy.async.shared::cta");
      if (bug != 2) DO("bar.arrive 1, 256");
      if (bug == 3) memory[T] = 1;
      if (bug == 4) DO("bar.arrive 2, 256");
      return;
    }
    DO("bar.sync 1, %0", "r"(bug == 5 ? 224 : 256));
    SUMS; FENCE; MULTIPLY(kRows, 0); COMMIT; FINISH; STORE;
  }

  KERNEL unawaited(const __grid_constant__ Map map, float* out, int bug) {
    if (T != 0) return;
    INIT(FULL, 1);
    DO("fence.proxy.async");
    if (bug == 1) memory[4608] = 0;
    EXPECT(8192);
    COPY(TILE, 0, 0);
    if (bug == 2) ARRIVE(FULL);
    if (bug == 4) out[0] = memory[0];
    if (bug != 3) AWAIT(FULL, 0);
  }

  // Each thread starts with 64 registers.
  KERNEL __launch_bounds__(1024, 1) trade(const __grid_constant__ Map, float*, int bug) {
    if (T < 128) DO("setmaxnreg.dec.sync.aligned.u32 40");
    else if (bug == 1) DO("setmaxnreg.inc.sync.aligned.u32 96");
    else if (bug != 2 || T < 224) DO("setmaxnreg.inc.sync.aligned.u32 88");
  }
)";

const Module& hopper_kernels() {
  static const Module loaded(kHopperSource, Format::cubin_for_sm_90a);
  return loaded;
}

constexpr unsigned kHopperSharedBytes = 9232;

int element_at(int row, int column) { return (row * 64 + column) * 37 % 101 - 50; }

/// The arguments of cuTensorMapEncodeTiled.
struct Tiled {
  CUdeviceptr address =
      upload(tabulate(4096, [](int i) { return narrow<F16>(element_at(i / 64, i % 64)); }));
  cuuint32_t rank = 2;
  std::array<cuuint64_t, 2> extents = {64, 64};
  cuuint64_t stride = 128;
  std::array<cuuint32_t, 2> box = {64, 64};
  std::array<cuuint32_t, 2> steps = {1, 1};
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B;

  CUresult encode(CUtensorMap& map) const {
    return cuTensorMapEncodeTiled(
        &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, rank, std::bit_cast<void*>(address), extents.data(),
        &stride, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
        CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  CUtensorMap map() const {
    CUtensorMap encoded;
    must(encode(encoded));
    return encoded;
  }
};

struct HopperPlant {
  const char* kernel;
  int bug;
  CUresult error;
  const char* fragment;
};

constexpr HopperPlant kHopperPlants[] = {
    {"pipeline", 1, CUDA_ERROR_LAUNCH_TIMEOUT, "lacks 1 arrivals and 0 bytes"},
    {"pipeline", 2, CUDA_ERROR_LAUNCH_FAILED, "no fence has shown this mbarrier"},
    {"pipeline", 3, CUDA_ERROR_LAUNCH_FAILED, "race"},
    {"pipeline", 4, CUDA_ERROR_LAUNCH_TIMEOUT, "lacks 0 arrivals and 16 bytes"},
    {"pipeline", 5, CUDA_ERROR_LAUNCH_TIMEOUT, "lacks 0 arrivals and -16 bytes"},
    {"pipeline", 6, CUDA_ERROR_MISALIGNED_ADDRESS, "1024 bytes"},
    {"pipeline", 7, CUDA_ERROR_LAUNCH_FAILED, "mbarrier"},
    {"pipeline", 8, CUDA_ERROR_LAUNCH_FAILED, "no wgmma.fence"},
    {"pipeline", 9, CUDA_ERROR_ILLEGAL_INSTRUCTION, "whole warp group"},
    {"pipeline", 10, CUDA_ERROR_MISALIGNED_ADDRESS, "swizzle's pattern"},
    {"pipeline", 11, CUDA_ERROR_LAUNCH_FAILED, "not even committed"},
    {"pipeline", 12, CUDA_ERROR_LAUNCH_FAILED, "may be reading it"},
    {"pipeline", 13, CUDA_ERROR_LAUNCH_FAILED, "a register is touched"},
    {"by_hand", 1, CUDA_ERROR_LAUNCH_FAILED, "no fence.proxy.async"},
    {"by_hand", 2, CUDA_ERROR_LAUNCH_TIMEOUT, "128 of its 256 threads"},
    {"by_hand", 3, CUDA_ERROR_LAUNCH_FAILED, "race in shared memory"},
    {"by_hand", 4, CUDA_ERROR_LAUNCH_FAILED, "barrier 2 awaits more"},
    {"by_hand", 5, CUDA_ERROR_LAUNCH_FAILED, "threads, not for"},
    {"unawaited", 1, CUDA_ERROR_LAUNCH_FAILED, "overwritten"},
    {"unawaited", 2, CUDA_ERROR_LAUNCH_FAILED, "nobody has waited for"},
    {"unawaited", 3, CUDA_ERROR_LAUNCH_FAILED, "the block ends while a bulk copy"},
    {"unawaited", 4, CUDA_ERROR_LAUNCH_FAILED, "bulk copy to it may be in flight"},
    {"trade", 1, CUDA_ERROR_LAUNCH_TIMEOUT, "32 more registers"},
    {"trade", 2, CUDA_ERROR_ILLEGAL_INSTRUCTION, "warp 7 never came"},
};

}  // namespace

TEST_CASE_METHOD(OnGpu, "each bug planted in Hopper's protocols is caught", "[.][sm_90a]") {
  const CUtensorMap map = Tiled().map();
  for (const auto& [kernel, planted, error, fragment] : kHopperPlants) {
    INFO(kernel << " " << planted);
    const auto run = [&](int bug) {
      return hopper_kernels().run(kernel, {1, 256, kHopperSharedBytes}, map, allocate(2048), bug);
    };
    CHECK(run(0) == CUDA_SUCCESS);
    check_violation(run(planted), error, fragment);
  }
}

TEST_CASE_METHOD(OnGpu, "wgmma computes the plain product of what was copied, in each layout",
                 "[.][sm_90a]") {
  for (const u64 swizzle : {0, 1, 2, 3}) {
    for (const bool is_transposed : {false, true}) {
      INFO(swizzle << " " << is_transposed);
      const u32 width = 8 << swizzle;
      const Tiled tiled = {.box = {width, 64}, .swizzle = CUtensorMapSwizzle(swizzle)};
      u64 leading = u64{8} * width;  // From one box to the next, in 16 bytes.
      u64 stride = width;            // From eight lines to the next.
      if (is_transposed && swizzle == 0) std::swap(leading, stride);
      const CUdeviceptr out = allocate(2048);
      must(hopper_kernels().run(is_transposed ? "mn_major" : "k_major",
                                {1, 128, kHopperSharedBytes}, tiled.map(), out, width,
                                (4 - swizzle) % 4 << 62 | stride << 32 | leading << 16));
      const auto expected = [&](int i) {
        int sum = 0;
        for (int k = 0; k < 16; ++k) {
          sum += is_transposed ? element_at(k, i / 8) * element_at(k, i % 8)
                               : element_at(i / 8, k) * element_at(i % 8, k);
        }
        return float(sum);
      };
      CHECK(download<float>(out, 512) == tabulate(512, expected));
    }
  }
}

TEST_CASE_METHOD(OnGpu, "a bulk copy fills with zeros, and reads only the allocation",
                 "[.][sm_90a]") {
  Tiled tiled = {.extents = {61, 64}, .swizzle = CU_TENSOR_MAP_SWIZZLE_NONE};
  const CUdeviceptr out = allocate(8192);
  const auto copy = [&](const CUtensorMap& map, int x, int y) {
    return hopper_kernels().run("box", {1, 32, kHopperSharedBytes}, map, out, x, y);
  };
  must(copy(tiled.map(), 8, -3));
  CHECK(download<u16>(out, 4096) == tabulate(4096, [](int i) {
          const bool is_inside = i / 64 >= 3 && i % 64 + 8 < 61;
          return narrow<F16>(is_inside ? element_at(i / 64 - 3, i % 64 + 8) : 0).bits;
        }));
  check_violation(copy(tiled.map(), 4, 0), CUDA_ERROR_MISALIGNED_ADDRESS, "at element 4");
  check_violation(copy({}, 0, 0), CUDA_ERROR_ILLEGAL_INSTRUCTION, "no encoded tensor map");
  tiled.extents[1] = 65;
  check_violation(copy(tiled.map(), 0, 1), CUDA_ERROR_ILLEGAL_ADDRESS, "of an allocation of 8192");
}

TEST_CASE_METHOD(OnGpu, "a tensor map must meet the documented requirements", "[.][sm_90a]") {
  const auto refuses = [](const Tiled& tiled, const char* fragment) {
    CUtensorMap map;
    check_violation(tiled.encode(map), CUDA_ERROR_INVALID_VALUE, fragment);
  };
  refuses({.address = allocate(64) + 8}, "aligned to 16");
  refuses({.rank = 6}, "rank");
  refuses({.extents = {64, 0}}, "extent");
  refuses({.stride = 136}, "multiple of 16");
  refuses({.stride = u64{1} << 40}, "below 2^40");
  refuses({.box = {64, 257}}, "from 1 to 256");
  refuses({.box = {4, 64}}, "multiple of 16");
  refuses({.box = {128, 64}}, "swizzle's span");
  refuses({.steps = {1, 0}}, "element stride");
}

TEST_CASE_METHOD(OnGpu, "wgmma needs sm_90a, which runs on an sm_90 alone", "[instructions]") {
  const auto load = [](const std::string& target) {
    const std::string ptx = ".version 8.0 .target " + target +
                            " .address_size 64 .entry k() { wgmma.fence.sync.aligned; }";
    CUmodule module = nullptr;
    return cuModuleLoadData(&module, ptx.c_str());
  };
  int major = 0;
  must(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  check_violation(load("sm_90"), CUDA_ERROR_INVALID_PTX, "need the target sm_90a");
  if (major == 9) return must(load("sm_90a"));
  check_violation(load("sm_90a"), CUDA_ERROR_NO_BINARY_FOR_GPU, "sm_90a does not run");
}

}  // namespace simulator::test
