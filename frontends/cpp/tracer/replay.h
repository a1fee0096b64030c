#pragma once

#include <functional>
#include <vector>

#include "frontends/cpp/tracer/trace.h"

namespace tilestitch::detail {

using Selector = std::function<bool(const NodeInfo&)>;

/// Records a finished trace into the active one. With `selects`, the active table applies only to
/// the nodes that it accepts.
Traceable replay(const Recording& recording, const Traceable& arguments,
                 const Selector& selects = nullptr);

}  // namespace tilestitch::detail
