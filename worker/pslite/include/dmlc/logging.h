// The CHECK and LOG macros of programs written for ps-lite. A program that has dmlc-core earlier on
// its include path gets that library's macros instead, which is why the guard has this name.
#ifndef DMLC_LOGGING_H_
#define DMLC_LOGGING_H_

#include <cstdio>
#include <ctime>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

namespace dmlc {

// Is thrown by a failed check, by LOG(FATAL), and by a call with bad arguments.
struct Error : std::runtime_error {
  explicit Error(const std::string& message) : std::runtime_error(message) {}
};

inline void InitLogging(const char* /*program*/) {}

namespace internal {

// Collects one line, which starts with the time and the place.
class Line : public std::ostringstream {
 public:
  Line(const char* file, int number) {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    char time[16] = "";
    std::strftime(time, sizeof(time), "[%T] ", localtime_r(&now, &local));
    *this << time << file << ':' << number << ": ";
  }

  std::ostream& stream() { return *this; }
  // One write, so that the lines of threads and of processes do not mix.
  void Print() const { std::fputs((str() + '\n').c_str(), stderr); }
};

class PrintedLine : public Line {
 public:
  using Line::Line;
  ~PrintedLine() override { Print(); }
};

// `&` binds less tightly than `<<`, so this gets the line once it is complete.
struct Throw {
  [[noreturn]] void operator&(std::ostream& stream) const {
    const Line& line = dynamic_cast<Line&>(stream);
    line.Print();
    throw Error(line.str());
  }
};

template <typename Pointer>
Pointer NotNull(Pointer&& pointer, const char* file, int number, const char* text) {
  if (pointer == nullptr) Throw() & Line(file, number).stream() << "Check failed: " << text;
  return std::forward<Pointer>(pointer);
}

}  // namespace internal
}  // namespace dmlc

// NOLINTBEGIN(bugprone-macro-parentheses): the caller goes on with `<<`.
#define LOG(severity) DMLC_LOG_##severity
#define DMLC_LOG_INFO ::dmlc::internal::PrintedLine(__FILE__, __LINE__).stream()
#define DMLC_LOG_WARNING DMLC_LOG_INFO
#define DMLC_LOG_ERROR DMLC_LOG_INFO
#define DMLC_LOG_FATAL \
  ::dmlc::internal::Throw() & ::dmlc::internal::Line(__FILE__, __LINE__).stream()
#define DMLC_LOG_QFATAL DMLC_LOG_FATAL
#define LG DMLC_LOG_INFO
#define VLOG(level) DMLC_LOG_INFO
#define LOG_EVERY_N(severity, n) DMLC_LOG_##severity
#define LOG_IF(severity, condition)                                                 \
  for (bool dmlc_logs = static_cast<bool>(condition); dmlc_logs; dmlc_logs = false) \
  DMLC_LOG_##severity

#define DMLC_CHECK(condition, text) \
  while (!(condition)) DMLC_LOG_FATAL << "Check failed: " text " "
#define CHECK(condition) DMLC_CHECK(condition, #condition)
#define CHECK_EQ(a, b) DMLC_CHECK((a) == (b), #a " == " #b)
#define CHECK_NE(a, b) DMLC_CHECK((a) != (b), #a " != " #b)
#define CHECK_LT(a, b) DMLC_CHECK((a) < (b), #a " < " #b)
#define CHECK_LE(a, b) DMLC_CHECK((a) <= (b), #a " <= " #b)
#define CHECK_GT(a, b) DMLC_CHECK((a) > (b), #a " > " #b)
#define CHECK_GE(a, b) DMLC_CHECK((a) >= (b), #a " >= " #b)
#define CHECK_NOTNULL(pointer) \
  ::dmlc::internal::NotNull((pointer), __FILE__, __LINE__, #pointer " is not null")

#ifdef NDEBUG
#define DMLC_IF_DEBUG while (false)
#define DMLC_LOG_DFATAL DMLC_LOG_ERROR
#else
#define DMLC_IF_DEBUG
#define DMLC_LOG_DFATAL DMLC_LOG_FATAL
#endif
#define DLOG(severity) DMLC_IF_DEBUG DMLC_LOG_##severity
#define DLOG_IF(severity, condition) DMLC_IF_DEBUG LOG_IF(severity, condition)
#define DCHECK(condition) DMLC_IF_DEBUG CHECK(condition)
#define DCHECK_EQ(a, b) DMLC_IF_DEBUG CHECK_EQ(a, b)
#define DCHECK_NE(a, b) DMLC_IF_DEBUG CHECK_NE(a, b)
#define DCHECK_LT(a, b) DMLC_IF_DEBUG CHECK_LT(a, b)
#define DCHECK_LE(a, b) DMLC_IF_DEBUG CHECK_LE(a, b)
#define DCHECK_GT(a, b) DMLC_IF_DEBUG CHECK_GT(a, b)
#define DCHECK_GE(a, b) DMLC_IF_DEBUG CHECK_GE(a, b)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // DMLC_LOGGING_H_
