#pragma once

#include <nanobind/nanobind.h>

#include "runtime/comm/group.h"

namespace tilestitch::python {

/// A group whose engine is a Python object: an Engine of _torch/sharding/process_group.py.
std::shared_ptr<Group> process_group(nanobind::handle engine, std::int64_t size);

}  // namespace tilestitch::python
