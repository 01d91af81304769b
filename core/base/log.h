#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace cr {

enum class LogLevel { kDebug, kInfo, kWarning, kError, kOff };

// Logs go to standard error. The level starts at CHAINRING_LOG (debug, info, warning, error or
// off), else at warning. These functions are thread-safe.
bool LogEnabled(LogLevel level);
void LogLine(LogLevel level, std::string_view line);
// Has no effect where CHAINRING_LOG is set.
void SetDefaultLogLevel(LogLevel level);

template <typename... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (LogEnabled(level)) LogLine(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace cr
