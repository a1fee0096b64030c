#pragma once

#include <nanobind/nanobind.h>

namespace tilestitch::python {

/// Sizes, values, and the functions that add operators to a graph.
void bind_graph(nanobind::module_& module);

/// Compiling a graph, and running it.
void bind_program(nanobind::module_& module);

}  // namespace tilestitch::python
