#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "learn/text/encoding.h"
#include "learn/text/source.h"

namespace cr::learn {

// Consecutive records of one input. A record is a line, or several if a quoted cell spans them.
struct Records {
  struct Place {
    std::uint32_t begin, size;
    std::uint64_t line;  // The record starts on this line, counted from 1.
  };
  std::string text;
  std::vector<Place> places;

  std::size_t size() const { return places.size(); }
  // Without its line end.
  std::string_view operator[](std::size_t i) const {
    return {text.data() + places[i].begin, places[i].size};
  }
};

using RecordTest = std::function<bool(std::string_view record)>;

// Cuts any text input into records, whatever its compression, encoding and line ends, and leaves
// out blank lines and byte-order marks. Throws what Decode does, and InvalidArgument for a line
// over kLineBytesMax. Not thread-safe.
class LineReader {
 public:
  // `encoding` is the value of --encoding, or empty.
  LineReader(std::unique_ptr<Source> stored, std::string name, const std::string& encoding = "");
  // Reads a piece of a plain file. The piece is not decoded, and encoding() does not apply to it.
  LineReader(std::unique_ptr<Source> piece, std::string name, std::uint64_t first_line);

  // A record may hold any bytes. A cell that is to be used as text must go through this encoding.
  const Encoding& encoding() const { return encoding_; }

  // From here on, cells between these delimiters may be quoted and hold newlines. 0 undoes it.
  void SetDelimiter(char delimiter) { delimiter_ = delimiter; }
  char delimiter() const { return delimiter_; }
  // From here on, a blank line is a record too.
  void KeepBlankLines() { keep_blank_lines_ = true; }
  // Returns the number of the first unread line.
  std::uint64_t line() const { return line_; }

  enum class Wait {
    kForAll,   // The records returned do not depend on timing.
    kForOne,   // As many as have arrived.
    kBriefly,  // As many as arrive within a quarter of a second of the first.
  };
  // Replaces `records` with up to `count` more; fewer if they are megabytes long. False at the end.
  // A record that passes `is_last` is the last that the call gives.
  bool Next(std::size_t count, Wait wait, Records& records, const RecordTest& is_last = {});
  // Gives the records that Next would give, and leaves them unread.
  bool Peek(std::size_t count, Wait wait, Records& records, const RecordTest& is_last = {});
  // Whether the last call gave fewer records than there may be, because it would not wait.
  bool paused() const { return paused_; }
  // Whether the last call gave all the records that were left.
  bool gave_all() const { return gave_all_; }
  // Reads ahead, and says whether `count` lines, megabytes or the end came within that time.
  bool Await(std::size_t count, Clock::duration patience);
  // Whether Next would give a record without waiting.
  bool HasRecord();

 private:
  // Returns how far the records reach into the unread text, and advances `line` past them.
  std::size_t Scan(std::size_t count, Wait wait, Records& records, const RecordTest& is_last,
                   std::uint64_t& line);
  std::string_view Unread() const { return {buffer_.data() + begin_, end_ - begin_}; }
  void ReadLineEnd(std::size_t record_begin);
  void ReadMore();
  // Runs `read`, and returns false if the source was silent at the deadline.
  template <typename Read>
  bool ReadUntil(Clock::time_point deadline, const Read& read);

  std::string name_;
  Source* stored_;  // The end of the chain that `source_` owns.
  std::unique_ptr<Source> source_;
  Encoding encoding_;
  char delimiter_ = 0;
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t line_ = 1;
  // The deadline under Wait::kBriefly. Peeks share one deadline with the Next that follows them, so
  // that their waits do not add up.
  std::optional<Clock::time_point> deadline_;
  bool keep_blank_lines_ = false;
  bool paused_ = false;
  bool gave_all_ = false;
  bool after_return_ = false;
  bool line_open_ = false;
  bool ended_ = false;
};

}  // namespace cr::learn
