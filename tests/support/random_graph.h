#pragma once

#include "compiler/ir/graph.h"

namespace tilestitch::test {

/// A graph of awkward shapes, strides and dtypes that depends on the seed alone. With `symbolic`,
/// some of its axes have the size "n", and it is valid for every n from 3 up.
ir::Graph random_graph(unsigned seed, bool symbolic);

}  // namespace tilestitch::test
