#pragma once

// IWYU pragma: begin_exports
#include "tilestitch/control.h"
#include "tilestitch/dim.h"
#include "tilestitch/dtype.h"
#include "tilestitch/error.h"
#include "tilestitch/generator.h"
#include "tilestitch/jit.h"
#include "tilestitch/layout.h"
#include "tilestitch/log.h"
#include "tilestitch/mesh.h"
#include "tilestitch/operators.h"
#include "tilestitch/options.h"
#include "tilestitch/origin.h"
#include "tilestitch/profile.h"
#include "tilestitch/program.h"
#include "tilestitch/spmd.h"
#include "tilestitch/stats.h"
#include "tilestitch/tensor.h"
#include "tilestitch/trace.h"
#include "tilestitch/tracing.h"
#include "tilestitch/value.h"
// IWYU pragma: end_exports
