#pragma once

#include "compiler/ir/graph.h"
#include "tilestitch/options.h"

namespace tilestitch::generation {

/// Gives each cache the type that `held_as` picks. Scatters write to it as it is held, and other
/// nodes read it through a slice and a cast that give it its old type.
ir::Graph with_caches_held_as(const ir::Graph& graph,
                              const std::function<ir::Type(ir::Value)>& held_as);

/// At bf16 and below, caches of f32 are held in bf16. Other graphs stay as they are.
ir::Graph with_caches_for(Precision precision, ir::Graph graph);

/// Zeros that take memory only as they are written, if they are on the host.
Tensor untouched_zeros(const Sizes& shape, DType dtype, Device device);

/// A view of `count` rows of the first axis.
Tensor rows_of(const Tensor& tensor, std::int64_t first, std::int64_t count);

}  // namespace tilestitch::generation
