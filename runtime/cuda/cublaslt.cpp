// The library's matrices are column-major, so it is asked for the transpose of our result: the
// right operand's transpose times the left one's.
#include "runtime/cuda/cublaslt.h"

#include <array>
#include <map>
#include <mutex>

#include "base/check.h"
#include "base/logging.h"
#include "base/number.h"
#include "runtime/cuda/toolkit.h"

namespace tilestitch::cuda {
namespace {

using Product = LibraryProduct<std::int64_t>;

const ForeignLibrary& library() {
  static const auto* const instance = new ForeignLibrary(
      {"cuBLASLt", toolkit_files("libcublasLt.so"), "TILESTITCH_CUBLASLT_LIBRARY",
       [](int status) { return fmt::format("status {}", status); }});
  return *instance;
}

template <class... Args>
using Function = const ForeignFunction<library, Args...>;
using Setter = Function<Handle, int, const void*, std::size_t>;

struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::array<std::uint64_t, 4> unused;
};

// clang-format off
Function<Handle*> create{"cublasLtCreate"};
Function<Handle*, int, int> create_operation{"cublasLtMatmulDescCreate"};
Function<Handle> destroy_operation{"cublasLtMatmulDescDestroy"};
Setter set_in_operation{"cublasLtMatmulDescSetAttribute"};
Function<Handle*, int, std::uint64_t, std::uint64_t, std::int64_t> create_layout{"cublasLtMatrixLayoutCreate"};
Function<Handle> destroy_layout{"cublasLtMatrixLayoutDestroy"};
Setter set_in_layout{"cublasLtMatrixLayoutSetAttribute"};
Function<Handle*> create_preference{"cublasLtMatmulPreferenceCreate"};
Function<Handle> destroy_preference{"cublasLtMatmulPreferenceDestroy"};
Setter set_in_preference{"cublasLtMatmulPreferenceSetAttribute"};
Function<Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*, int*>
    find_algorithm{"cublasLtMatmulAlgoGetHeuristic"};
Function<Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*,
         const void*, Handle, void*, Handle, const void*, void*, std::size_t, Handle>
    matmul{"cublasLtMatmul"};

constexpr int kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77;
constexpr int kTransposeFirst = 3, kTransposeSecond = 4, kEpilogue = 7, kBiasPointer = 8;
constexpr int kAddsBias = 4;
constexpr int kNotSupported = 15;
constexpr int kBatchCount = 5, kBatchStride = 6;
constexpr int kMostWorkspace = 1, kReductionSchemes = 3, kAlignmentOfA = 5, kAlignmentOfD = 8;
constexpr std::uint32_t kReduceInComputeType = 2;
// clang-format on

constexpr std::int64_t kWorkspaceAlignment = 256;

int type_of(DType dtype) {
  switch (dtype) {
    case DType::f64: return 1;
    case DType::f16: return 2;
    case DType::bf16: return 14;
    default: return 0;
  }
}

template <class... Args>
Owned made(Function<Handle*, Args...>& make, Function<Handle>& destroy,
           std::type_identity_t<Args>... args) {
  Handle handle = nullptr;
  make(&handle, args...);
  return {handle, [&destroy](Handle it) { destroy.attempt(it); }};
}

template <class T>
void set(Setter& setter, const Owned& object, int attribute, T value) {
  setter(object.get(), attribute, static_cast<const void*>(&value), sizeof value);
}

Owned layout_of(const Product& product, int which, std::int64_t rows, std::int64_t columns) {
  const Product::Matrix& it = product.matrices[which];
  if (it.is_row_major) std::swap(rows, columns);
  Owned layout =
      made(create_layout, destroy_layout, type_of(it.dtype), rows, columns, it.line_stride);
  set(set_in_layout, layout, kBatchCount, static_cast<std::int32_t>(product.batch));
  set(set_in_layout, layout, kBatchStride, it.batch_stride);
  return layout;
}

/// What the library needs for products of one kind.
struct Descriptors {
  Owned operation;
  Owned left;
  Owned right;
  Owned result;
  Heuristic heuristic{};
  int algorithms = 0;

  Descriptors(Handle handle, const Product& product, const void* bias)
      : left(layout_of(product, 0, product.rows, product.depth)),
        right(layout_of(product, 1, product.depth, product.columns)),
        result(layout_of(product, 2, product.rows, product.columns)) {
    const bool is_double = product.matrices[0].dtype == DType::f64;
    const int single = product.rounds_to_tf32 ? kComputeTf32 : kCompute32;
    operation = made(create_operation, destroy_operation, is_double ? kCompute64 : single,
                     type_of(is_double ? DType::f64 : DType::f32));
    set(set_in_operation, operation, kTransposeFirst, product.matrices[1].is_row_major ? 0 : 1);
    set(set_in_operation, operation, kTransposeSecond, product.matrices[0].is_row_major ? 0 : 1);
    if (bias != nullptr) {
      set(set_in_operation, operation, kEpilogue, kAddsBias);
      set(set_in_operation, operation, kBiasPointer, bias);
    }
    const Owned preference = made(create_preference, destroy_preference);
    set(set_in_preference, preference, kMostWorkspace,
        Product::kWorkspaceBytes - kWorkspaceAlignment);
    set(set_in_preference, preference, kReductionSchemes, kReduceInComputeType);
    for (int attribute = kAlignmentOfA; attribute <= kAlignmentOfD; ++attribute)
      set(set_in_preference, preference, attribute, static_cast<std::uint32_t>(kAlignment));
    const int status =
        find_algorithm.attempt(handle, operation.get(), right.get(), left.get(), result.get(),
                               result.get(), preference.get(), 1, &heuristic, &algorithms);
    if (status == kNotSupported)
      algorithms = 0;
    else if (status != 0)
      library().report("cublasLtMatmulAlgoGetHeuristic", status);
  }
};

Sizes kind_of(const Product& product) {
  Sizes kind{product.batch, product.rows, product.columns, product.depth,
             product.rounds_to_tf32 ? 1 : 0};
  for (const Product::Matrix& it : product.matrices)
    kind.insert(kind.end(),
                {type_of(it.dtype), it.is_row_major ? 1 : 0, it.line_stride, it.batch_stride});
  return kind;
}

struct Session {
  std::mutex mutex;
  Handle handle = nullptr;
  std::map<Sizes, Descriptors> descriptors;
};

}  // namespace

void* cublaslt_library() { return library().handle(); }

bool multiply(Handle stream, Device device, const Product& product, std::span<void* const> buffers,
              char* scratch) {
  constexpr std::size_t kMostRecipes = 1024;
  if (product.batch == 0 || product.rows == 0 || product.columns == 0) return true;
  std::array<void*, 4> addresses{};
  for (std::size_t i = 0; i < product.matrices.size(); ++i) {
    const Product::Matrix& it = product.matrices[i];
    char* start = it.buffer == Product::kScratch ? scratch + Product::kWorkspaceBytes
                                                 : static_cast<char*>(buffers[it.buffer]);
    addresses.at(i) = start + it.offset * bytes_of(it.dtype);
  }
  const auto [left, right, result, bias] = addresses;

  auto& [mutex, handle, descriptors] = state_of<Session>(device);
  std::unique_lock lock(mutex);
  if (handle == nullptr) create(&handle);
  if (descriptors.size() == kMostRecipes) descriptors.clear();
  const Descriptors& described =
      descriptors.try_emplace(kind_of(product), handle, product, bias).first->second;
  if (described.algorithms == 0) {
    lock.unlock();
    warn_once("no algorithm in cuBLASLt",
              fmt::format("cuBLASLt has no algorithm for a product of {} x {} with depth {}, so a "
                          "slow kernel stands in; with the option tune=off our own kernels run",
                          product.rows, product.columns, product.depth),
              nullptr);
    return false;
  }
  if (bias != nullptr) set(set_in_operation, described.operation, kBiasPointer, bias);

  void* workspace = scratch;
  std::size_t room = Product::kWorkspaceBytes;
  std::align(kWorkspaceAlignment, 1, workspace, room);
  const double one = 1;
  const float single_one = 1;
  const double zero = 0;
  const bool is_double = product.matrices[0].dtype == DType::f64;
  matmul(handle, described.operation.get(),
         is_double ? static_cast<const void*>(&one) : &single_one, right, described.right.get(),
         left, described.left.get(), &zero, result, described.result.get(), result,
         described.result.get(), &described.heuristic.algorithm, workspace, room, stream);
  return true;
}

}  // namespace tilestitch::cuda
