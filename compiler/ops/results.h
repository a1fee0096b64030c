#pragma once

#include <string>

#include "compiler/ir/graph.h"

namespace tilestitch::ops {

/// A row-major copy of `value`, which as a result has that name.
inline ir::Value named_output(ir::Value value, const std::string& name) {
  return value.graph().add(ir::Op::copy, {value},
                           {{"name", name}, {"strides", contiguous_strides(value.shape())}});
}

inline bool is_named_output(ir::Value value) {
  return value.op() == ir::Op::copy && value.node->has("name");
}

}  // namespace tilestitch::ops
