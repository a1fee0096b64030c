#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace tilestitch {
/// @addtogroup errors
/// @{

/// The importance of a message.
enum class LogLevel : std::uint8_t {
  debug,    ///< The partial graph of a trace that failed.
  info,     ///< Graph breaks, and the start and the end of each compilation.
  warning,  ///< Something is slower than it should be, such as a cache that cannot be written.
};

/// Receives messages. Any thread may call it.
using LogSink = std::function<void(LogLevel level, const std::string& message)>;

/// Sends this process's messages to `sink`, and returns the sink before it. Without one, warnings
/// go to standard error.
LogSink set_log_sink(LogSink sink);

/// @}
}  // namespace tilestitch
