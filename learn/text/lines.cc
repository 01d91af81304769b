#include "learn/text/lines.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/text/cells.h"
#include "learn/text/decode.h"
#include "learn/text/options.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kReadBytes = std::size_t{64} << 10;
constexpr std::size_t kBlockBytes = std::size_t{4} << 20;
constexpr std::chrono::milliseconds kBriefWait{250};

// Turns CRLF and CR into LF in place, and returns the new size.
std::size_t UnifyLineEnds(char* text, std::size_t size, bool& after_return) {
  const char* in = text;
  const char* const end = text + size;
  char* out = text;
  while (in != end) {
    if (std::exchange(after_return, false) && *in == '\n') ++in;
    const auto* found = static_cast<const char*>(std::memchr(in, '\r', end - in));
    const std::size_t run = (found != nullptr ? found : end) - in;
    if (out != in) std::memmove(out, in, run);
    in += run;
    out += run;
    if (found != nullptr) {
      ++in;
      *out++ = '\n';
      after_return = true;
    }
  }
  return out - text;
}

}  // namespace

LineReader::LineReader(std::unique_ptr<Source> stored, std::string name,
                       const std::string& encoding)
    : name_(std::move(name)), stored_(stored.get()), buffer_(2 * kReadBytes) {
  Decoded decoded = Decode(std::move(stored), name_, encoding);
  source_ = std::move(decoded.source);
  encoding_ = std::move(decoded.encoding);
}

LineReader::LineReader(std::unique_ptr<Source> piece, std::string name, std::uint64_t first_line)
    : name_(std::move(name)),
      stored_(piece.get()),
      source_(std::move(piece)),
      buffer_(2 * kReadBytes),
      line_(first_line) {}

template <typename Read>
bool LineReader::ReadUntil(Clock::time_point deadline, const Read& read) {
  stored_->SetDeadline(deadline);
  bool in_time = true;
  try {
    read();
  } catch (const Silent&) {
    in_time = false;
  }
  stored_->SetDeadline(std::nullopt);
  return in_time;
}

bool LineReader::Await(std::size_t count, Clock::duration patience) {
  return ReadUntil(Clock::now() + patience, [&] {
    for (std::size_t at = 0; count > 0 && !ended_ && Unread().size() < kBlockBytes;) {
      const std::size_t line_end = Unread().find('\n', at);
      if (line_end == kNone) {
        at = Unread().size();
        ReadMore();
      } else {
        at = line_end + 1;
        --count;
      }
    }
  });
}

bool LineReader::HasRecord() {
  Records records;
  ReadUntil(Clock::now(), [&] { Peek(1, Wait::kForAll, records); });
  return records.size() > 0;
}

bool LineReader::Next(std::size_t count, Wait wait, Records& records, const RecordTest& is_last) {
  do {
    const std::size_t size = Scan(count, wait, records, is_last, line_);
    begin_ += size;
  } while (records.places.empty() && !(ended_ && begin_ == end_));
  if (wait == Wait::kBriefly) deadline_.reset();
  return !records.places.empty();
}

bool LineReader::Peek(std::size_t count, Wait wait, Records& records, const RecordTest& is_last) {
  while (true) {
    std::uint64_t line = line_;
    const std::size_t size = Scan(count, wait, records, is_last, line);
    if (!records.places.empty()) return true;
    begin_ += size;
    line_ = line;
    if (ended_ && begin_ == end_) return false;
  }
}

std::size_t LineReader::Scan(std::size_t count, Wait wait, Records& records,
                             const RecordTest& is_last, std::uint64_t& line) {
  records.places.clear();
  paused_ = false;
  std::size_t at = 0;
  while (records.size() < count && at < kBlockBytes) {
    std::string_view rest = Unread().substr(at, kLineBytesMax + 1);
    const bool full = rest.size() > kLineBytesMax;
    // Files that were joined with cat have a mark where each began.
    const std::size_t mark = rest.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
    rest.remove_prefix(mark);
    const std::size_t size =
        delimiter_ == 0 ? rest.find('\n') : FindRecordEnd(rest, delimiter_, ended_ || full);
    if (size == kNone) {
      if (full) {
        throw chainring::InvalidArgument(
            fmt::format("{}, line {}: the line is longer than the limit of {} MiB", name_, line,
                        kLineBytesMax >> 20));
      }
      if (ended_) break;
      if (wait == Wait::kForAll || records.places.empty()) {
        ReadLineEnd(at);
        deadline_.reset();
        continue;
      }
      if (!deadline_) deadline_ = Clock::now() + kBriefWait;
      paused_ = wait == Wait::kForOne || !ReadUntil(*deadline_, [&] { ReadLineEnd(at); });
      if (paused_) break;
      continue;
    }
    const std::string_view record = rest.substr(0, size);
    if (keep_blank_lines_ || !std::all_of(record.begin(), record.end(), IsBlank)) {
      records.places.push_back(
          {static_cast<std::uint32_t>(at + mark), static_cast<std::uint32_t>(size), line});
    }
    ++line;
    if (delimiter_ != 0 && record.find('\n') != kNone) {
      line += std::count(record.begin(), record.end(), '\n');
    }
    at += mark + size + 1;
    if (is_last && is_last(record)) break;
  }
  gave_all_ = ended_ && at >= Unread().size();
  records.text.assign(Unread().substr(0, at));
  return at;
}

// Reads until the record may be complete. Scanning the record after every read would be quadratic.
void LineReader::ReadLineEnd(std::size_t record_begin) {
  const std::string_view so_far = Unread().substr(record_begin);
  const bool long_quote = so_far.size() > kReadBytes && so_far.find('\n') != kNone;
  const std::size_t least = long_quote ? 2 * so_far.size() : 0;
  bool line_end = false;
  for (std::size_t size = so_far.size();
       !ended_ && size <= kLineBytesMax && (!line_end || size < least);
       size = Unread().size() - record_begin) {
    ReadMore();
    line_end = line_end || Unread().find('\n', record_begin + size) != kNone;
  }
}

void LineReader::ReadMore() {
  if (buffer_.size() - end_ < kReadBytes) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    if (buffer_.size() < end_ + end_ / 4 + kReadBytes) buffer_.resize(end_ + end_ / 2 + kReadBytes);
  }
  const std::size_t size = source_->Read({buffer_.data() + end_, kReadBytes});
  ended_ = size == 0;
  const std::size_t kept = UnifyLineEnds(buffer_.data() + end_, size, after_return_);
  end_ += kept;
  if (kept > 0) line_open_ = buffer_[end_ - 1] != '\n';
  if (ended_ && line_open_) buffer_[end_++] = '\n';
}

}  // namespace cr::learn
