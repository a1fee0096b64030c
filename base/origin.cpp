#include "tilestitch/origin.h"

#include "base/text.h"

namespace tilestitch {

std::string to_string(const Origin& origin) {
  return visible(origin.name + (origin.scope.empty() ? "" : " in " + origin.scope) +
                 (origin.location.empty() ? "" : " at " + origin.location));
}

}  // namespace tilestitch
