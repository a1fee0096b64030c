#pragma once

#include <string>

#include "tilestitch/log.h"

namespace tilestitch {

void write_log(LogLevel level, const std::string& message);

/// Logs a warning, unless this process has already warned about `topic`.
void warn_once(const std::string& topic, const std::string& message);

}  // namespace tilestitch
