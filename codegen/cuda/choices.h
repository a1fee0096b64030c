#pragma once

#include <vector>

#include "codegen/emit.h"
#include "codegen/expressions.h"

// What decides the configs that a GPU can run a kernel with, and what they need.
namespace tilestitch::codegen {

constexpr int kWarp = 32;

/// The widest vector, of at most `wanted` elements, that always divides `extent`.
int fitting_vector(const Sym& extent, int wanted);

/// By instruction: whether it is a load or a store that moves `vector` steps of `loop` at once.
std::vector<bool> find_packed(const Kernel& kernel, const Sym& loop, int vector);

/// Whether threads must work together on a row. Otherwise each stage is a pass of its own.
bool has_shared_rows(const Kernel& kernel);

/// The stage's store, if two of its points may write to one place.
const Instruction* colliding_store(const Kernel& kernel, const fusion::Stage& stage);

/// The loops of a stage that is a pass of its own. Neighbouring threads walk the last.
Shape loops_of_pass(const Kernel& kernel, const fusion::Stage& stage);

/// Where a row's local buffer lies.
enum class Residence : std::uint8_t { registers, shared, scratch };
/// By buffer. Only those of local buffers count.
std::vector<Residence> find_residences(const Kernel& kernel, const GpuLoopConfig& config,
                                       const Target& target);

/// How a product is computed.
struct Engine {
  DType dtype = DType::f32;  ///< Of the operands, in shared memory.
  bool has_tensor_cores = false;
};
Engine engine_of(const Kernel& kernel, const Target& target);

int threads_of(const GpuMatmulConfig& config, const Engine& engine);
std::int64_t shared_bytes_of(const GpuMatmulConfig& config, const Engine& engine);

bool can_use_library(const Kernel& kernel);

/// Whether the attention can run on tensor cores.
bool can_flash(const Kernel& kernel);
std::int64_t shared_bytes_of(const GpuAttentionConfig& config, const Kernel& kernel);

}  // namespace tilestitch::codegen
