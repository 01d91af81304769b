#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/counts.h"

// Standard output, standard error, and the signals that ask the program to stop.
namespace cr::cli {

// Opens /dev/null on closed standard descriptors, so that no store or socket takes their numbers,
// and turns SIGPIPE into an error. The program must call this before it opens anything.
void PrepareStandardStreams();

// Returns 0 or an errno.
int WriteAll(int fd, std::string_view text);

// The reader of standard output has closed it, as `head` does. The command then ends with success.
struct OutputClosed : std::exception {};

// Writes to standard output, unbuffered. Throws OutputClosed, or chainring::Error.
void Print(std::string_view text);
void PrintLine(std::string line);
// Prints a line and ignores any error, so that a closed pipe can neither end a command's work nor
// hide its failure.
void Announce(std::string line);
// Writes one line to standard error.
void Note(std::string_view line);

// Appends the shortest text that reads back as the same float, with no exponent from 1e-4 to 1e16.
void AppendFloat(float value, std::string& text);
// Returns one line for each row, with the cells aligned in columns.
std::string Columns(const std::vector<std::vector<std::string>>& rows);

// Shows on standard error how a long task is going: a bar that is redrawn on a terminal, and
// otherwise a plain line now and then. Not thread-safe.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine() { Clear(); }

  // A negative fraction means that the total is unknown, and shows no bar.
  void Show(std::string_view label, double fraction, std::string_view detail);
  // Erases the bar. The caller must do so before it prints anything else.
  void Clear();

 private:
  bool terminal_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
};

enum class SecondSignal { kRecorded, kKills };
// After this call, SIGINT, SIGTERM and SIGHUP are recorded instead of ending the process.
void CatchStopSignals(SecondSignal second);
const std::atomic<bool>& StopRequested();
int StopSignalCount();
int LastStopSignal();

}  // namespace cr::cli
