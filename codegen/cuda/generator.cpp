#include "codegen/generator.h"

#include "codegen/cuda/nvrtc.h"

namespace tilestitch::codegen::cuda {

#define TILESTITCH_CUDA_FAMILIES                                                        \
  kMaps, kRows, kMatmul, kStreamedMatmul, kCublasLt, kAttentionByRows, kFlashAttention, \
      kAttentionBackward, kHopperMatmul, kHopperAttention

extern const Family TILESTITCH_CUDA_FAMILIES;
constexpr std::reference_wrapper<const Family> kFamilies[]{TILESTITCH_CUDA_FAMILIES};

}  // namespace tilestitch::codegen::cuda

constexpr tilestitch::codegen::Generator tilestitch::codegen::kCuda{
    .families = cuda::kFamilies,
    .compile = cuda::compile_cubin,
    .compiler_identity = [](const Target& it) { return to_string(cuda::nvrtc_digest(it)); },
    .spills = [](std::string_view cubin) { return cuda::resources_of(cubin).falls_short(); },
    .is_too_new = cuda::is_too_new,
    .source_suffix = ".cu",
    .dumped_object_suffix = ".cubin"};
