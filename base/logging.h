#pragma once

#include <string>

#include "tilestitch/log.h"

namespace tilestitch {

/// Without a sink of its `own`, the message goes to the process's.
void write_log(LogLevel level, const std::string& message, const LogSink& own = nullptr);

/// Logs a warning, unless this process has already warned about `topic`.
void warn_once(const std::string& topic, const std::string& message, const LogSink& own);

}  // namespace tilestitch
