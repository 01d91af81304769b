#pragma once

#include <optional>
#include <string_view>

#include "core/base/log.h"

// The settings of a program's log. These functions are thread-safe.
namespace cr {

enum class LogFormat { kText, kJson };

std::string_view NameOf(LogLevel level);
std::optional<LogLevel> LogLevelNamed(std::string_view name);

// Overrules CHAINRING_LOG, and any SetDefaultLogLevel before or after.
void ChooseLogLevel(LogLevel level);
std::optional<LogLevel> ChosenLogLevel();

void ChooseLogFormat(LogFormat format);
LogFormat ChosenLogFormat();

}  // namespace cr
