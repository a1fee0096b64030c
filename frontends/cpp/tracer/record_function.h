#pragma once

#include <vector>

#include "frontends/cpp/tracer/recording.h"

namespace tilestitch::detail {

/// Traces a function on example arguments. Every option must be set. In Mode::real the examples are
/// updated in place only with `updates_examples`.
Recording record_function(const Body& body, const Data& examples, const TraceOptions& options,
                          bool updates_examples);

/// Traces a function on arguments like those of an earlier trace, with the same symbols.
Recording record_function(const Body& body, const Recording& model, const TraceOptions& options);

/// The axes from the outermost in memory to the innermost.
Axes memory_order(const Tensor& tensor);

}  // namespace tilestitch::detail
