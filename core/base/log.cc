#include "core/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "core/base/check.h"
#include "core/base/log_event.h"
#include "core/base/log_settings.h"

namespace cr {
namespace {

constexpr std::array<std::string_view, 5> kLevelNames{"debug", "info", "warning", "error", "off"};

std::atomic<bool> level_chosen = false;
std::atomic<LogFormat> chosen_format = LogFormat::kText;

std::optional<LogLevel> LevelFromEnvironment() {
  const char* name = std::getenv("CHAINRING_LOG");
  return name == nullptr ? std::nullopt : LogLevelNamed(name);
}

std::atomic<LogLevel>& Threshold() {
  static std::atomic<LogLevel> threshold{LevelFromEnvironment().value_or(LogLevel::kWarning)};
  return threshold;
}

// A logger is never destroyed, because threads may log while the process exits.
spdlog::logger* NewLogger(const std::string& pattern) {
  auto* made = new spdlog::logger("chainring", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  made->set_pattern(pattern);
  made->set_level(spdlog::level::debug);
  return made;
}

// A message may quote a peer or a path, which must not be able to forge a line.
std::string OnOneLine(std::string_view message) {
  std::string line;
  for (const char c : message) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      line += fmt::format("\\x{:02x}", byte);
    } else {
      line += c;
    }
  }
  return line;
}

void Write(LogLevel level, std::string_view message, const Event* event, std::string_view reason) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err, spdlog::level::off};
  static spdlog::logger* const text = NewLogger("%Y-%m-%d %H:%M:%S.%e %l: %v");
  static spdlog::logger* const bare = NewLogger("%v");
  const bool json = chosen_format == LogFormat::kJson;
  const std::string line = json ? JsonLogLine(level, message, event, reason) : OnOneLine(message);
  (json ? bare : text)->log(kLevels[Raw(level)], {line.data(), line.size()});
}

}  // namespace

bool LogEnabled(LogLevel level) { return level >= Threshold().load(std::memory_order_relaxed); }

void LogLine(LogLevel level, std::string_view line) { Write(level, line, nullptr, {}); }

void LogEvent(const Event& event, std::string_view what, std::string_view reason) {
  if (!LogEnabled(event.level)) return;
  Write(event.level, fmt::format("{}: {}", what, reason), &event, reason);
}

void SetDefaultLogLevel(LogLevel level) {
  if (!level_chosen) Threshold() = LevelFromEnvironment().value_or(level);
}

std::string_view NameOf(LogLevel level) { return kLevelNames[Raw(level)]; }

std::optional<LogLevel> LogLevelNamed(std::string_view name) {
  for (std::size_t i = 0; i < kLevelNames.size(); ++i) {
    if (kLevelNames[i] == name) return static_cast<LogLevel>(i);
  }
  return std::nullopt;
}

void ChooseLogLevel(LogLevel level) {
  level_chosen = true;
  Threshold() = level;
}

std::optional<LogLevel> ChosenLogLevel() {
  return level_chosen ? std::optional(Threshold().load()) : std::nullopt;
}

void ChooseLogFormat(LogFormat format) { chosen_format = format; }

LogFormat ChosenLogFormat() { return chosen_format; }

void CheckFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "chainring: internal error at %s:%d: %s\n", file, line, condition);
  std::abort();
}

}  // namespace cr
