#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>

#include <map>
#include <string>

#include "tilestitch/log.h"
#include "tilestitch/options.h"

namespace tilestitch::python {

/// By name, each option as a variable would spell it. As a path, it need not be UTF-8.
using OptionTexts = std::map<std::string, std::filesystem::path>;
Options options_from(const OptionTexts& texts);
/// With a logging.Logger for the messages, or None.
Options options_from(const OptionTexts& texts, nanobind::handle logger);

/// Sends a message to a logging.Logger. The caller holds the GIL.
void log_to(nanobind::handle logger, LogLevel level, const std::string& message);

/// Sizes, values, graphs and their steps.
void bind_graph(nanobind::module_& module);

/// The functions that add operators to a graph.
void bind_operators(nanobind::module_& module);

/// Compiling a graph, and running it.
void bind_program(nanobind::module_& module);

/// Saving and loading programs.
void bind_saved(nanobind::module_& module);

void bind_quantize(nanobind::module_& module);

/// Meshes, and what lies and runs on them.
void bind_sharded(nanobind::module_& module);

void bind_generator(nanobind::module_& module);

void bind_profile(nanobind::module_& module);

}  // namespace tilestitch::python
