#pragma once

// IWYU pragma: begin_exports
#include "tilestitch/dtype.h"
#include "tilestitch/error.h"
#include "tilestitch/jit.h"
#include "tilestitch/options.h"
#include "tilestitch/stats.h"
#include "tilestitch/tensor.h"
#include "tilestitch/value.h"
// IWYU pragma: end_exports
