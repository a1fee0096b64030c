#pragma once

#include <cstdint>

#include "tilestitch/stats.h"

namespace tilestitch {

/// Adds to one of the process-wide counters that stats() reports.
void count(std::int64_t Stats::* counter, std::int64_t amount = 1);

}  // namespace tilestitch
