#include "learn/reading/reader.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

class CountingSource final : public Source {
 public:
  CountingSource(std::unique_ptr<Source> source, std::atomic<std::uint64_t>& bytes)
      : source_(std::move(source)), bytes_(bytes) {}

  std::size_t Read(std::span<char> out) override {
    const std::size_t size = source_->Read(out);
    bytes_ += size;
    return size;
  }
  void SetDeadline(std::optional<Clock::time_point> deadline) override {
    source_->SetDeadline(deadline);
  }
  int descriptor() const override { return source_->descriptor(); }

 private:
  std::unique_ptr<Source> source_;
  std::atomic<std::uint64_t>& bytes_;
};

// A crash can leave a run of zeros in a file, which would otherwise pass for a category.
void RefuseZeroByte(std::string_view record) {
  const std::size_t at = record.find('\0');
  if (at == std::string_view::npos) return;
  throw BadRow{std::to_string(at + 1), Quoted(record.substr(at)),
               "starts with a zero byte, as in a binary or damaged file"};
}

}  // namespace

bool Block::Read(LineReader& lines, std::size_t records, LineReader::Wait wait,
                 std::shared_ptr<const Origin>& origin) {
  do {
    if (!lines.Next(records, wait, records_, origin->parser->is_other_header())) return false;
    if (origin_ != origin) origin_ = origin;
    if (const std::optional<Records::Place> header = TakeOtherHeader()) {
      origin = std::make_shared<Origin>(
          Origin{origin_->number, origin_->name,
                 origin_->parser->Below(
                     std::string_view(records_.text).substr(header->begin, header->size),
                     fmt::format("{}, line {}", origin_->name, header->line))});
    }
  } while (records_.size() == 0);
  return true;
}

std::optional<Records::Place> Block::TakeOtherHeader() {
  const RecordTest& is_other_header = origin_->parser->is_other_header();
  if (!is_other_header || !is_other_header(records_[records_.size() - 1])) return std::nullopt;
  const Records::Place place = records_.places.back();
  records_.places.pop_back();
  return place;
}

void Block::Parse() {
  rows.Clear();
  faults.clear();
  positive_line = zero_line = minus_one_line = doubtful_quote_line = 0;
  const bool has_zero_byte = records_.text.find('\0') != std::string::npos;
  for (std::size_t i = 0; i < records_.size(); ++i) {
    const std::uint64_t line = records_.places[i].line;
    try {
      if (has_zero_byte) RefuseZeroByte(records_[i]);
      const std::optional<Label> label = origin_->parser->Parse(records_[i], scratch_, rows);
      if (positive_line == 0 && label == Label::kPositive) positive_line = line;
      if (zero_line == 0 && label == Label::kZero) zero_line = line;
      if (minus_one_line == 0 && label == Label::kMinusOne) minus_one_line = line;
      if (std::exchange(scratch_.doubtful_quote, false) && doubtful_quote_line == 0)
        doubtful_quote_line = line;
    } catch (BadRow& bad) {
      rows.DropRow();
      faults.push_back({std::move(bad), line, rows.size()});
    }
  }
}

Reader::Reader(std::vector<Input> inputs, ReadOptions options)
    : inputs_(std::move(inputs)),
      notice_(options.notice),
      stop_(options.stop),
      recognizer_(std::move(options)) {
  for (const Input& input : inputs_) bytes_all_ += input.bytes;
}

bool Reader::Next(std::size_t records, LineReader::Wait wait, Block& block) {
  while (!lines_ || !block.Read(*lines_, records, wait, origin_)) {
    if (!OpenNext()) return false;
  }
  return true;
}

bool Reader::Peek(std::size_t records, Block& block) {
  while (!lines_ || !lines_->Peek(records, recognizer_.wait(), block.records_,
                                  origin_->parser->is_other_header())) {
    if (!OpenNext()) return false;
  }
  block.origin_ = origin_;
  block.TakeOtherHeader();
  return true;
}

bool Reader::Await(std::size_t records, Clock::duration patience) {
  return lines_ && lines_->Await(records, patience);
}

void Reader::Adopt(const Schema& schema) { origin_ = Under(schema, *origin_); }

void Reader::AdoptFrom(Block& block, const Schema& schema) {
  // The two origins differ if another header has followed the block.
  block.origin_ = Under(schema, *block.origin_);
  Adopt(schema);
}

std::shared_ptr<const Block::Origin> Reader::Under(const Schema& schema,
                                                   const Block::Origin& origin) {
  return std::make_shared<Block::Origin>(Block::Origin{
      origin.number, origin.name, recognizer_.Adopt(schema, *origin.parser, origin.name)});
}

bool Reader::OpenNext() {
  lines_.reset();
  while (opened_ < inputs_.size()) {
    const Input& input = inputs_[opened_++];
    LineReader lines(std::make_unique<CountingSource>(input.open(stop_), bytes_read_), input.name,
                     recognizer_.encoding_flag());
    if (std::unique_ptr<Parser> parser = recognizer_.Open(lines, input.name)) {
      origin_ = std::make_shared<Block::Origin>(
          Block::Origin{opened_ - 1, input.name, std::move(parser)});
      lines_ = std::move(lines);
      return true;
    }
    if (inputs_.size() > 1 && notice_ && !std::exchange(told_of_empty_, true)) {
      notice_(input.name + " is empty; passing over it and any others that are");
    }
  }
  return false;
}

std::optional<double> Reader::Fraction() const {
  if (HasPipe(inputs_) || bytes_all_ == 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(bytes_read_) / static_cast<double>(bytes_all_));
}

std::string NameOf(const std::vector<Input>& inputs) {
  if (inputs.size() == 1) return inputs[0].name;
  if (inputs.size() == 2) return fmt::format("{} (with {})", inputs[0].name, inputs[1].name);
  return fmt::format("{} (with {} more files)", inputs.at(0).name, inputs.size() - 1);
}

bool HasPipe(const std::vector<Input>& inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [](const Input& input) { return input.pipe; });
}

}  // namespace cr::learn
