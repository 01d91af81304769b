#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

// Standard output, standard error, and the signals that ask the program to stop.
namespace cr::cli {

// Call first. Fills closed standard descriptors, so that no store or socket takes their numbers,
// and turns SIGPIPE into an error.
void PrepareStandardStreams();

// Returns 0 or an errno.
int WriteAll(int fd, std::string_view text);

// Whoever read standard output has had enough, as `head` does. That is no failure.
struct OutputClosed : std::exception {};

// Writes to standard output, unbuffered. Throws OutputClosed, or chainring::Error.
void Print(std::string_view text);
void PrintLine(std::string line);
// The same, for a command whose work goes on, or whose outcome matters, with nobody reading.
void Announce(std::string line);
// One line on standard error.
void Note(std::string_view line);

// The shortest text that reads back as the same float; no exponent from 1e-4 to 1e16.
void AppendFloat(float value, std::string& text);
// "1,234,567".
std::string Grouped(std::uint64_t number);
// "1 row", "2,000 rows".
std::string Counted(std::uint64_t number, std::string_view noun);
// Lines of cells in aligned columns.
std::string Columns(const std::vector<std::vector<std::string>>& rows);

// Shows on standard error how a long task is going: a bar that is redrawn on a terminal, and
// otherwise a plain line now and then. Not thread-safe.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine() { Clear(); }

  // A negative fraction is unknown.
  void Show(std::string_view label, double fraction, std::string_view detail);
  // Call before printing anything else.
  void Clear();

 private:
  bool terminal_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
};

// From now on SIGINT, SIGTERM and SIGHUP are recorded instead of ending the process.
enum class SecondSignal { kRecorded, kKills };
void CatchStopSignals(SecondSignal second);
const std::atomic<bool>& StopRequested();
int StopSignalCount();
int LastStopSignal();

}  // namespace cr::cli
