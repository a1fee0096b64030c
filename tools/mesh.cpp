#include "tools/mesh.h"

#include <regex>

#include "base/check.h"

namespace tilestitch::tools {

Sizes parse_mesh(const std::string& text) {
  if (text.empty()) return {};
  if (!std::regex_match(text, std::regex(R"([1-9]\d{0,4}(x[1-9]\d{0,4}){0,7})"))) {
    fail("--mesh is '{}', but must be a shape such as 2x4", text);
  }
  Sizes shape;
  for (const std::string_view size : split(text, 'x'))
    shape.push_back(std::stoll(std::string(size)));
  expect_mesh_shape(shape);
  return shape;
}

NamedPlacements parse_placed(const MeshArguments& arguments) {
  if (arguments.shape.empty() && !arguments.placed.empty()) fail("--place needs --mesh");
  NamedPlacements placed;
  for (const std::string& flag : arguments.placed) {
    const std::size_t equals = flag.rfind('=');
    if (equals == std::string::npos)
      fail("--place {}: it must be a name, '=' and placements", flag);
    placed.emplace_back(flag.substr(0, equals), parse_placements(flag.substr(equals + 1)));
  }
  return placed;
}

}  // namespace tilestitch::tools
