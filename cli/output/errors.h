#pragma once

#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "core/base/status.h"

namespace cr::cli {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadUsage = 2;

// To be thrown; these end the program with kExitBadUsage and kExitFailed.
template <typename... Args>
chainring::InvalidArgument BadUsage(fmt::format_string<Args...> format, Args&&... args) {
  return chainring::InvalidArgument(fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
chainring::Error Failure(fmt::format_string<Args...> format, Args&&... args) {
  return chainring::Error(fmt::format(format, std::forward<Args>(args)...));
}

inline void OrThrow(const Status& status) {
  if (status.code() == Code::kInvalidArgument) throw BadUsage("{}", MessageOf(status));
  if (!status.ok()) throw Failure("{}", MessageOf(status));
}

template <typename T>
T OrThrow(Result<T> result) {
  OrThrow(result.status());
  return *std::move(result);
}

}  // namespace cr::cli
