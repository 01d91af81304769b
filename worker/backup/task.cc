#include "worker/backup/task.h"

#include "core/base/log.h"

namespace cr::backup {
namespace {

constexpr const char* kInterrupted = "got a signal to stop";

template <typename Class>
void ThrowIfOfClass(const std::exception& error, const std::string& message) {
  if (dynamic_cast<const Class*>(&error) != nullptr) throw Class(message);
}

}  // namespace

void Task::Report(const chainring::TransferProgress& progress) const {
  if (observer.progress) observer.progress(progress);
}

void Task::Note(const std::string& remark) const {
  if (observer.note) return observer.note(remark);
  Log(LogLevel::kWarning, "{}", remark);
}

void Task::ThrowIfInterrupted() const {
  if (interrupted && interrupted()) throw chainring::Error(kInterrupted);
}

void Task::Fail(const std::exception& error, std::string_view outcome) const {
  // An interrupted wait ends as a Timeout, which would name the wrong cause.
  if (interrupted && interrupted()) {
    throw chainring::Error(fmt::format("{}; {}", kInterrupted, outcome));
  }
  const std::string message = fmt::format("{}; {}", error.what(), outcome);
  ThrowIfOfClass<chainring::NotFound>(error, message);
  ThrowIfOfClass<chainring::Timeout>(error, message);
  ThrowIfOfClass<chainring::ConnectionError>(error, message);
  ThrowIfOfClass<chainring::ResourceExhausted>(error, message);
  ThrowIfOfClass<chainring::SessionEnded>(error, message);
  throw chainring::Error(message);
}

}  // namespace cr::backup
