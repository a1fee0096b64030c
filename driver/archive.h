#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "driver/plan_metadata.h"
#include "driver/source_module.h"

// Source modules as bytes. Only the build that wrote them can read them.
namespace tilestitch {

/// Origins are kept as positions in `origins`, so that a reader can bring those of its own graph.
std::string archive(const PlanMetadata& metadata, const SourceModule& module,
                    const std::vector<Origin>& origins);

/// These throw Error if the bytes are no archive.
PlanMetadata unarchive_metadata(std::string_view bytes);
SourceModule unarchive_module(std::string_view bytes, const std::vector<Origin>& origins);

}  // namespace tilestitch
