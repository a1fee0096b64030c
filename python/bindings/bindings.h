#pragma once

#include <nanobind/nanobind.h>

namespace tilestitch::python {

/// Sizes, values, graphs and their steps.
void bind_graph(nanobind::module_& module);

/// The functions that add operators to a graph.
void bind_operators(nanobind::module_& module);

/// Compiling a graph, and running it.
void bind_program(nanobind::module_& module);

void bind_profile(nanobind::module_& module);

}  // namespace tilestitch::python
