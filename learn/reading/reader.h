#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "learn/formats/parser.h"
#include "learn/formats/rows.h"
#include "learn/reading/recognizer.h"
#include "learn/text/lines.h"
#include "learn/text/source.h"

// Reading has two steps, so that threads can share it: they take turns to cut a Block from the
// Reader, which is quick, and each parses its own.
namespace cr::learn {

// Records of one input, and the rows that they make. Reuse it: after the first few, a block takes
// no allocation.
class Block {
 public:
  struct Origin {
    std::size_t number;  // Tells inputs apart.
    std::string name;
    std::shared_ptr<const Parser> parser;
  };

  // Replaces the records. False at the end of `lines`. If another header follows the records,
  // `origin` is replaced for those below it.
  bool Read(LineReader& lines, std::size_t records, LineReader::Wait wait,
            std::shared_ptr<const Origin>& origin);
  // Fills the members below.
  void Parse();

  struct Fault {
    BadRow bad;
    std::uint64_t line;
    std::size_t rows_before;
  };
  Rows rows;
  std::vector<Fault> faults;
  // The first line with each of these labels, or 0.
  std::uint64_t positive_line = 0;
  std::uint64_t zero_line = 0;
  std::uint64_t minus_one_line = 0;
  // The first line with a quoted cell that may have swallowed rows, or 0.
  std::uint64_t doubtful_quote_line = 0;

  // From 0.
  std::size_t input_number() const { return origin_->number; }
  const std::string& input_name() const { return origin_->name; }

 private:
  friend class Reader;
  // Removes the last record if it is another header, and returns its place.
  std::optional<Records::Place> TakeOtherHeader();

  std::shared_ptr<const Origin> origin_;
  Records records_;
  ParserScratch scratch_;
};

// Goes through inputs in order. Its calls throw InvalidArgument for an input that cannot be read at
// all, and Stopped. Not thread-safe, but for Fraction.
class Reader {
 public:
  Reader(std::vector<Input> inputs, ReadOptions options);

  // Replaces the records of `block`, which all come from one input. False at the end.
  bool Next(std::size_t records, LineReader::Wait wait, Block& block);
  // Gives up to that many of the next records, and leaves them unread.
  bool Peek(std::size_t records, Block& block);
  // These four act as LineReader's do, and return false between inputs.
  bool Await(std::size_t records, Clock::duration patience);
  bool HasRecord() { return lines_ && lines_->HasRecord(); }
  bool paused() const { return lines_ && lines_->paused(); }
  bool gave_all() const { return lines_ && lines_->gave_all(); }
  // Replaces the schema that the input suggested. Call this after Peek and before Next.
  void Adopt(const Schema& schema);
  // Replaces the schema in mid-input, from the block that Next gave last. Parse that again.
  void AdoptFrom(Block& block, const Schema& schema);
  bool met_columns() const { return recognizer_.met_columns(); }

  // The schema is known once a block has been returned.
  const std::optional<Schema>& schema() const { return recognizer_.schema(); }
  // Returns the share of the stored bytes that has been read, or nothing if an input is a pipe.
  std::optional<double> Fraction() const;

 private:
  bool OpenNext();
  std::shared_ptr<const Block::Origin> Under(const Schema& schema, const Block::Origin& origin);

  std::vector<Input> inputs_;
  NoticeCallback notice_;
  StopCheck stop_;
  Recognizer recognizer_;
  std::size_t opened_ = 0;
  std::uint64_t bytes_all_ = 0;
  std::atomic<std::uint64_t> bytes_read_ = 0;
  std::optional<LineReader> lines_;
  std::shared_ptr<const Block::Origin> origin_;
  bool told_of_empty_ = false;
};

// For messages about all the inputs: "a.csv", or "a.csv (with 3 more files)".
std::string NameOf(const std::vector<Input>& inputs);
bool HasPipe(const std::vector<Input>& inputs);

}  // namespace cr::learn
