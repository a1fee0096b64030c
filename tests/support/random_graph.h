#pragma once

#include "compiler/ir/graph.h"

namespace tilestitch::test {

/// A graph of awkward shapes, strides and dtypes that depends on the seed alone. With `symbolic`,
/// some of its axes have the size "n", and it is valid for every n from 3 up. With `updates`, it
/// may change its first input.
ir::Graph random_graph(unsigned seed, bool symbolic, bool updates = false);

}  // namespace tilestitch::test
