#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/log.h"
#include "core/base/types.h"

namespace cr {

// A change of membership. Its name and its subjects are fields of the JSON form, which
// docs/monitoring.md lists, and which operators' filters depend on.
struct Event {
  std::string_view name;
  ServerId server{};
  std::string_view group;
  std::optional<std::uint32_t> rank;
  LogLevel level = LogLevel::kInfo;
};

// Logs the one line "`what`: `reason`". Thread-safe.
void LogEvent(const Event& event, std::string_view what, std::string_view reason);

// Returns a line of the JSON form, with no line break. Bytes that are not UTF-8 are replaced.
std::string JsonLogLine(LogLevel level, std::string_view message, const Event* event = nullptr,
                        std::string_view reason = {});
// Returns the message of `line`, if `line` is of the JSON form and has that level.
std::optional<std::string> MessageOfJsonLogLine(std::string_view line, LogLevel level);

}  // namespace cr
