// cuBLASLt's entry points.
#include <cublasLt.h>

#include <cstring>

#include "device/memory.h"
#include "driver/streams.h"
#include "libraries/gemm.h"

using namespace simulator;

namespace {

constexpr u64 kAlgorithmTag = 0xA160;
constexpr u32 kBestAlignment = 256;

struct Description {
  cublasComputeType_t compute;
  cudaDataType scale;
  cublasOperation_t a_operation = CUBLAS_OP_N;
  cublasOperation_t b_operation = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  u64 bias = 0;
};

struct Preference {
  u64 workspace_bytes = 0;
  std::array<u32, 4> alignments = {kBestAlignment, kBestAlignment, kBestAlignment, kBestAlignment};
};

/// The contents of a cublasLtMatmulAlgo_t. Like a real one it relies on what it was promised.
struct Algorithm {
  u64 tag;
  Preference promised;
};

using Libraries = Handles<cublasLtHandle_t, Gpu*>;
using Descriptions = Handles<cublasLtMatmulDesc_t, Description>;
using Layouts = Handles<cublasLtMatrixLayout_t, Matrix>;
using Preferences = Handles<cublasLtMatmulPreference_t, Preference>;

template <class Body>
cublasStatus_t call_cublas(const char* name, Body body) {
  switch (call(name, body)) {
    case CUDA_SUCCESS: return CUBLAS_STATUS_SUCCESS;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE: return CUBLAS_STATUS_INVALID_VALUE;
    case CUDA_ERROR_NOT_SUPPORTED: return CUBLAS_STATUS_NOT_SUPPORTED;
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_INVALID_CONTEXT: return CUBLAS_STATUS_NOT_INITIALIZED;
    default: return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

/// The value that a caller gives for an attribute.
struct Given {
  const void* bytes;
  size_t size;

  template <class T>
  void store_in(T& field) const {
    if (size != sizeof(T))
      fail(CUDA_ERROR_INVALID_VALUE, "the attribute has ", sizeof(T), " bytes, not ", size);
    std::memcpy(&field, bytes, size);
  }
};

[[noreturn]] void unknown_attribute(int attribute) {
  fail(CUDA_ERROR_NOT_SUPPORTED, "the attribute ", attribute, " is not simulated");
}

void check_types(const Description& description, const Gemm& gemm) {
  const cudaDataType in = gemm.a.type;
  const bool is_double = in == CUDA_R_64F;
  const bool computes_so = is_double ? description.compute == CUBLAS_COMPUTE_64F
                                     : description.compute == CUBLAS_COMPUTE_32F || gemm.uses_tf32;
  const bool stores_so = gemm.d.type == in || (size_of(in) == 2 && gemm.d.type == CUDA_R_32F);
  require(size_of(in) > 0 && gemm.b.type == in && gemm.c.type == gemm.d.type && computes_so &&
              stores_so && description.scale == (is_double ? CUDA_R_64F : CUDA_R_32F),
          "these types do not go together", CUDA_ERROR_NOT_SUPPORTED);
  require(description.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
              description.epilogue == CUBLASLT_EPILOGUE_BIAS,
          "the epilogue is not simulated", CUDA_ERROR_NOT_SUPPORTED);
}

Gemm gemm_of(const Description& description, const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  Gemm gemm = {Layouts::get(layouts[0]), Layouts::get(layouts[1]), Layouts::get(layouts[2]),
               Layouts::get(layouts[3])};
  gemm.a.is_transposed = description.a_operation != CUBLAS_OP_N;
  gemm.b.is_transposed = description.b_operation != CUBLAS_OP_N;
  gemm.uses_tf32 = description.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && gemm.a.type == CUDA_R_32F;
  check_types(description, gemm);
  require(gemm.a.width() == gemm.b.height() && gemm.a.height() == gemm.d.rows &&
              gemm.b.width() == gemm.d.columns && gemm.c.rows == gemm.d.rows &&
              gemm.c.columns == gemm.d.columns,
          "the shapes do not match");
  for (const Matrix& matrix : {gemm.a, gemm.b, gemm.c, gemm.d}) {
    require(matrix.leading >= matrix.rows, "a leading dimension is less than the rows");
    require(matrix.batches == gemm.d.batches, "the batch counts differ");
  }
  return gemm;
}

void check_promises(const cublasLtMatmulAlgo_t& given, const std::array<const void*, 4>& pointers,
                    size_t workspace_bytes) {
  Algorithm algorithm{};
  std::memcpy(static_cast<void*>(&algorithm), &given, sizeof(algorithm));
  require(algorithm.tag == kAlgorithmTag, "the algorithm is not from the heuristic");
  require(workspace_bytes >= algorithm.promised.workspace_bytes, "the workspace is too small");
  for (size_t i = 0; i < pointers.size(); ++i) {
    // No kernel moves more than 16 bytes at once.
    require(
        reinterpret_cast<u64>(pointers[i]) % std::min(algorithm.promised.alignments[i], 16U) == 0,
        "a matrix is less aligned than the preference said", CUDA_ERROR_NOT_SUPPORTED);
  }
}

f64 scalar_at(const void* pointer, cudaDataType type) {
  require(pointer != nullptr && find_allocation(reinterpret_cast<u64>(pointer)) == nullptr,
          "alpha and beta must be on the host");
  return type == CUDA_R_64F ? *static_cast<const f64*>(pointer) : *static_cast<const f32*>(pointer);
}

}  // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return call_cublas(__func__, [&] { *handle = Libraries::add(&current_gpu()); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return call_cublas(__func__, [&] { Libraries::remove(handle); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return call_cublas(__func__, [&] { *handle = Descriptions::add({compute, scale}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return call_cublas(__func__, [&] { Descriptions::remove(handle); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* bytes, size_t size) {
  return call_cublas(__func__, [&] {
    Description& description = Descriptions::get(handle);
    const Given given = {bytes, size};
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return given.store_in(description.a_operation);
      case CUBLASLT_MATMUL_DESC_TRANSB: return given.store_in(description.b_operation);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return given.store_in(description.epilogue);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return given.store_in(description.bias);
      default: unknown_attribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return call_cublas(__func__,
                     [&] { *handle = Layouts::add({type, i64(rows), i64(columns), leading}); });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return call_cublas(__func__, [&] { Layouts::remove(handle); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* bytes, size_t size) {
  return call_cublas(__func__, [&] {
    Matrix& matrix = Layouts::get(handle);
    const Given given = {bytes, size};
    switch (attribute) {
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return given.store_in(matrix.batches);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return given.store_in(matrix.batch_stride);
      default: unknown_attribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return call_cublas(__func__, [&] { *handle = Preferences::add({}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return call_cublas(__func__, [&] { Preferences::remove(handle); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* bytes, size_t size) {
  return call_cublas(__func__, [&] {
    Preference& preference = Preferences::get(handle);
    const Given given = {bytes, size};
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return given.store_in(preference.workspace_bytes);
    if (std::uint32_t schemes = 0; attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
      given.store_in(schemes);
      return require(schemes <= CUBLASLT_REDUCTION_SCHEME_MASK, "the mask has only known schemes");
    }
    const size_t matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (matrix >= preference.alignments.size()) unknown_attribute(attribute);
    given.store_in(preference.alignments[matrix]);
    require(std::has_single_bit(preference.alignments[matrix]), "an alignment is a power of two");
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  return call_cublas(__func__, [&] {
    *found = 0;
    Libraries::get(handle);
    require(wanted > 0, "no algorithm is asked for");
    gemm_of(Descriptions::get(description), {a, b, c, d});
    if (!machine().traits.cublaslt_finds_algorithms) fail(CUDA_ERROR_NOT_SUPPORTED);
    // The one algorithm asks for some workspace where any is offered.
    Algorithm algorithm = {kAlgorithmTag, Preferences::get(preference)};
    algorithm.promised.workspace_bytes = std::min<u64>(algorithm.promised.workspace_bytes, 4096);
    results[0] = {};
    std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
    results[0].workspaceSize = algorithm.promised.workspace_bytes;
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description_handle,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream_handle) {
  return call_cublas(__func__, [&] {
    Stream& stream = current_stream(stream_handle);
    const Gpu* gpu = Libraries::get(handle);
    require(gpu == stream.gpu, "the handle was made for another GPU");
    const Description& description = Descriptions::get(description_handle);
    Gemm gemm = gemm_of(description, {a_layout, b_layout, c_layout, d_layout});
    if (algorithm) check_promises(*algorithm, {a, b, c, d}, workspace_bytes);
    const auto scratch = reinterpret_cast<u64>(workspace);
    require(scratch % kBestAlignment == 0, "the workspace is not aligned to 256 bytes");
    gemm.a.address = reinterpret_cast<u64>(a);
    gemm.b.address = reinterpret_cast<u64>(b);
    gemm.c.address = reinterpret_cast<u64>(c);
    gemm.d.address = reinterpret_cast<u64>(d);
    gemm.alpha = scalar_at(alpha, description.scale);
    gemm.beta = scalar_at(beta, description.scale);
    if (description.epilogue == CUBLASLT_EPILOGUE_BIAS) {
      require(description.bias != 0, "the bias pointer is not set");
      gemm.bias = description.bias;
    }
    const auto run = [=] {
      // Only the start is spoilt, since workspaces are large.
      if (workspace_bytes > 0)
        poison(bytes_at(scratch, workspace_bytes, gpu), std::min<size_t>(workspace_bytes, 4096));
      return run_gemm(gemm, *gpu);
    };
    enqueue(stream, {"cublasLtMatmul", run});
  });
}
