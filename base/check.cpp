#include "base/check.h"

namespace tilestitch {

void internal_error(std::string_view what, const char* function) {
  fail<InternalError>("internal error in Tilestitch ({}): {}", function, what);
}

}  // namespace tilestitch
