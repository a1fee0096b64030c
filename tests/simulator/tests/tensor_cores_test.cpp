// mma and ldmatrix, against a plain product.
#include "device/numbers.h"
#include "tests/support.h"

namespace simulator::test {
namespace {

// All matrices are row-major: A is 16 x depth, B is depth x 8, and C is 16 x 8.
const Module& tensor_core_kernels() {
  static const Module loaded(R"(
    #define MMA(kind) asm("mma.sync.aligned." kind ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}," \
                          "{%0,%1,%2,%3};"                                                       \
        : "+f"(c[2 * lane]), "+f"(c[2 * lane + 1]), "+f"(c[2 * lane + 64]), "+f"(c[2 * lane + 65]) \
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]))
    KERNEL halves(const uint4* a, const uint4* b, float* c, bool is_bf16) {
      __shared__ uint4 tiles[48];
      unsigned lane = threadIdx.x, x[4], y[2], base = __cvta_generic_to_shared(tiles);
      tiles[lane] = a[lane];
      if (lane < 16) tiles[32 + lane] = b[lane];
      __syncwarp();
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
          : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
          : "r"(base + lane % 16 * 32 + lane / 16 * 16) : "memory");
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
          : "=r"(y[0]), "=r"(y[1]) : "r"(base + 512 + lane * 16) : "memory");
      if (is_bf16) MMA("m16n8k16.row.col.f32.bf16.bf16");
      else MMA("m16n8k16.row.col.f32.f16.f16");
    }
    KERNEL tf32(const unsigned* a, const unsigned* b, float* c, bool) {
      unsigned lane = threadIdx.x, row = lane / 4, k = lane % 4;
      unsigned x[] = {a[8 * row + k], a[8 * row + 64 + k], a[8 * row + k + 4], a[8 * row + 68 + k]};
      unsigned y[] = {b[8 * k + row], b[8 * k + 32 + row]};
      MMA("m16n8k8.row.col.f32.tf32.tf32");
    }
    // Here B is column-major, so that a word has four neighbours along the depth.
    KERNEL bytes(const unsigned* a, const unsigned* b, int* c) {
      unsigned lane = threadIdx.x, at = lane / 4 * 8 + lane % 4;
      asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9},"
          "{%0,%1,%2,%3};"
        : "+r"(c[2 * lane]), "+r"(c[2 * lane + 1]), "+r"(c[2 * lane + 64]), "+r"(c[2 * lane + 65])
        : "r"(a[at]), "r"(a[at + 64]), "r"(a[at + 4]), "r"(a[at + 68]), "r"(b[at]), "r"(b[at + 4]));
    }
  )");
  return loaded;
}

int a_at(int i) { return i * 37 % 101 - 50; }
int b_at(int i) { return i * 53 % 127 - 60; }

template <class T>
void check_product(const std::string& kernel, int depth) {
  // The excess is below the precision of all three types.
  const CUdeviceptr a =
      upload(tabulate(16 * depth, [](int i) { return narrow<T>(a_at(i) * 1.0001); }));
  const CUdeviceptr b = upload(tabulate(depth * 8, [](int i) { return narrow<T>(b_at(i)); }));
  const CUdeviceptr c = upload(tabulate(128, [](int i) { return float(i); }));
  must(tensor_core_kernels().run(kernel, {}, a, b, c, std::is_same_v<T, BF16>));
  const auto expected = [&](int i) {
    int sum = i;
    for (int k = 0; k < depth; ++k) sum += a_at(i / 8 * depth + k) * b_at(k * 8 + i % 8);
    return float(sum);
  };
  CHECK(download<float>(c, 128) == tabulate(128, expected));
}

}  // namespace

TEST_CASE_METHOD(OnGpu, "tensor cores compute the plain product", "[instructions]") {
  check_product<F16>("halves", 16);
  check_product<BF16>("halves", 16);
  check_product<float>("tf32", 8);
}

TEST_CASE_METHOD(OnGpu, "tensor cores sum signed bytes exactly", "[instructions]") {
  constexpr int kBeyondFloats = 1 << 30;
  const auto a = tabulate(16 * 32, [](int i) { return i8(i * 37 % 257); });
  const auto b = tabulate(8 * 32, [](int i) { return i8(i * 53 % 257); });
  const CUdeviceptr c = upload(tabulate(128, [](int i) { return kBeyondFloats + i; }));
  must(tensor_core_kernels().run("bytes", {}, upload(a), upload(b), c));
  const auto expected = [&](int i) {
    int sum = kBeyondFloats + i;
    for (int k = 0; k < 32; ++k) sum += a[i / 8 * 32 + k] * b[i % 8 * 32 + k];
    return sum;
  };
  CHECK(download<int>(c, 128) == tabulate(128, expected));
}

TEST_CASE_METHOD(OnGpu, "tensor cores need a whole warp") {
  check_violation(tensor_core_kernels().run("tf32", {1, 16}, allocate(512), allocate(256),
                                            allocate(512), false),
                  CUDA_ERROR_ILLEGAL_INSTRUCTION, "whole warp");
}

}  // namespace simulator::test
