#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "driver/blueprint.h"
#include "driver/occasion.h"

// Blueprints as bytes. Only the build that wrote them can read them.
namespace tilestitch {

/// Origins are kept as positions in `origins`, so that a reader can bring those of its own graph.
std::string archive(const Occasion& occasion, const Blueprint& blueprint,
                    const std::vector<Origin>& origins);

/// These throw Error if the bytes are no archive.
Occasion unarchive_occasion(std::string_view bytes);
Blueprint unarchive_blueprint(std::string_view bytes, const std::vector<Origin>& origins);

}  // namespace tilestitch
