#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/core.h>

#include <string>
#include <utility>

namespace cr {

// A message is one line in lower case that names the cause and, where there is one, the remedy.
// Codes cross the wire as numbers and choose the SDK's exception:
//
//   kInvalidArgument     bad input or usage        kDeadlineExceeded   a wait ran out
//   kNotFound            no such table or server   kResourceExhausted  a limit was reached
//   kAlreadyExists       other settings differ     kUnauthenticated    wrong or missing secret
//   kFailedPrecondition  not in this state         kAborted            the session has ended
//   kUnavailable         may pass; try again       kDataLoss           damage, or a rollback
//   kPermissionDenied    a read-only secret        kOutOfRange         an export token is too old
using Status = absl::Status;
using Code = absl::StatusCode;
template <typename T>
using Result = absl::StatusOr<T>;

inline Status Ok() { return absl::OkStatus(); }

template <typename... Args>
Status Fail(Code code, fmt::format_string<Args...> format, Args&&... args) {
  return Status(code, fmt::format(format, std::forward<Args>(args)...));
}

inline std::string MessageOf(const Status& status) { return std::string(status.message()); }

// Rebuilds a failure that a peer sent. Unknown codes, and "ok", become kUnknown.
inline Status FailureFromWire(std::uint32_t code, const std::string& message) {
  const bool known = code > 0 && code <= static_cast<std::uint32_t>(Code::kUnauthenticated);
  return {known ? static_cast<Code>(code) : Code::kUnknown, message};
}

}  // namespace cr

#define CR_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (::cr::Status cr_status = (expression); !cr_status.ok()) return cr_status; \
  } while (false)
