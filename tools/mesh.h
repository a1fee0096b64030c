#pragma once

#include "distributed/named_placements.h"
#include "tools/commands.h"

namespace tilestitch::tools {

/// "2x4". An empty text gives no mesh.
Sizes parse_mesh(const std::string& text);
/// From flags such as "*.weight=S(0),R".
NamedPlacements parse_placed(const MeshArguments& arguments);

}  // namespace tilestitch::tools
