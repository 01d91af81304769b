#pragma once

#include <stdexcept>

namespace chainring {

// Every failure is an Error, and what() names the cause in one line.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Bad input or usage. The call changed nothing.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

// The table exists with other fixed settings.
class SettingsMismatch : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// There is no such table, or it was dropped.
class NotFound : public Error {
 public:
  using Error::Error;
};

// A wait reached its deadline; what() says what it was waiting for. A push stays queued, and is
// still applied once.
class Timeout : public Error {
 public:
  using Error::Error;
};

// The cluster cannot be reached, or will not have us: a wrong secret, another protocol version.
class ConnectionError : public Error {
 public:
  using Error::Error;
};

// A limit of the cluster was reached. What was refused is not applied.
class ResourceExhausted : public Error {
 public:
  using Error::Error;
};

// A push would have made some rows infinite or NaN, and what() names one of their keys. Those rows
// are unchanged and the push's other rows are applied, so it must not be repeated.
class Overflow : public Error {
 public:
  using Error::Error;
};

// The session is over: it was closed, it fell silent and was removed, or the cluster rolled back.
// Pushes that were not acknowledged may or may not have been applied.
class SessionEnded : public Error {
 public:
  using Error::Error;
};

}  // namespace chainring
