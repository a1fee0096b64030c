#include "tilestitch/origin.h"

namespace tilestitch {

std::string to_string(const Origin& origin) {
  return origin.name + (origin.scope.empty() ? "" : " in " + origin.scope) +
         (origin.location.empty() ? "" : " at " + origin.location);
}

}  // namespace tilestitch
