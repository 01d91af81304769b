#include <fmt/chrono.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "core/base/log_event.h"
#include "core/base/log_settings.h"

namespace cr {
namespace {

// Returns the current time as RFC 3339 gives it, in UTC.
std::string Timestamp() {
  const auto now = std::chrono::system_clock::now();
  const auto second = std::chrono::floor<std::chrono::seconds>(now);
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:03}Z",
                     fmt::gmtime(std::chrono::system_clock::to_time_t(second)),
                     (now - second) / std::chrono::milliseconds(1));
}

}  // namespace

std::string JsonLogLine(LogLevel level, std::string_view message, const Event* event,
                        std::string_view reason) {
  nlohmann::ordered_json line{
      {"time", Timestamp()}, {"level", NameOf(level)}, {"message", message}};
  if (event != nullptr) {
    line["event"] = event->name;
    line["reason"] = reason;
    if (event->server != ServerId{}) line["server"] = Raw(event->server);
    if (!event->group.empty()) line["group"] = event->group;
    if (event->rank) line["rank"] = *event->rank;
  }
  return line.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

std::optional<std::string> MessageOfJsonLogLine(std::string_view line, LogLevel level) {
  auto fields = nlohmann::ordered_json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!fields.is_object() || fields["level"] != NameOf(level) || !fields["message"].is_string()) {
    return std::nullopt;
  }
  return fields["message"].get<std::string>();
}

}  // namespace cr
