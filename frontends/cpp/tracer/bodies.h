#pragma once

#include <functional>
#include <vector>

#include "frontends/cpp/tracer/trace.h"

// Records cond and while_loop into the active trace. Each body gets a trace of its own.
namespace tilestitch::detail {

using BodyFunction = std::function<std::vector<ir::Value>(const std::vector<ir::Value>&)>;

/// Both bodies are given the operands.
std::vector<ir::Value> record_cond(ir::Value condition, const BodyFunction& chosen,
                                   const BodyFunction& otherwise,
                                   const std::vector<ir::Value>& operands);
std::vector<ir::Value> record_loop(const BodyFunction& test, const BodyFunction& body,
                                   const std::vector<ir::Value>& operands);

}  // namespace tilestitch::detail
