#include "learn/chunks/chunk_reader.h"

#include <algorithm>
#include <functional>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

namespace cr::learn {

using chainring::InvalidArgument;

constexpr std::size_t kRecordsPerSearch = 512;

void ChunkReader::Open(const CutFile& cut, std::uint64_t chunk,
                       std::span<const CutFilePtr> earlier) {
  Close();
  cut_ = cut;
  OpenUnchanged(cut);
  if (cut.chunks > 1 && layout_.id != cut.id) {
    std::unique_ptr<Parser> parser = Recognize(earlier);
    const std::uint64_t first_byte = LineStart(*file_, lines_->line());
    layout_ = {cut.id, std::move(parser), lines_->delimiter(), lines_->line(), first_byte};
    lines_.reset();
  }
  // Under several headers, a row can be understood only by reading the file from its start. The
  // first chunk then has all the rows.
  if (cut.chunks == 1 || (layout_.parser && HasOtherHeader())) {
    if (chunk > 0) return;
    layout_ = {.parser = Recognize(earlier)};
    SetOrigin(file_->name());
    if (!layout_.parser) Close();
    return;
  }
  next_piece_ = chunk;
  if (layout_.parser) pieces_ = cut.chunks * cut.stripes;
}

void ChunkReader::OpenUnchanged(const CutFile& cut) {
  try {
    file_.emplace(cut.path);
  } catch (const InvalidArgument& error) {
    throw FileUnavailable(error.what());
  }
  if (file_->size() != cut.bytes || file_->modified_ns() != cut.modified_ns) {
    throw FileUnavailable(file_->name() + " has changed since this run first read it");
  }
}

bool ChunkReader::HasOtherHeader() {
  const RecordTest& is_other_header = layout_.parser->is_other_header();
  if (!is_other_header) return false;
  auto& [mutex, found] = *cut_.other_header;
  const std::lock_guard lock(mutex);
  if (found) return *found;
  LineReader lines(file_->Range(layout_.first_byte, cut_.bytes, stop_), file_->name(),
                   layout_.first_line);
  lines.SetDelimiter(layout_.delimiter);
  bool seen = false;
  for (Records records; !seen && lines.Next(kRecordsPerSearch, LineReader::Wait::kForAll, records,
                                            is_other_header);) {
    seen = is_other_header(records[records.size() - 1]);
  }
  return found.emplace(seen);
}

bool ChunkReader::Next(std::size_t records, Block& block) {
  while (!lines_ || !block.Read(*lines_, records, LineReader::Wait::kForAll, origin_)) {
    if (next_piece_ >= pieces_) return false;
    OpenPiece(std::exchange(next_piece_, next_piece_ + cut_.chunks));
  }
  return true;
}

void ChunkReader::Close() {
  lines_.reset();
  file_.reset();
  pieces_ = 0;
}

std::unique_ptr<Parser> ChunkReader::Recognize(std::span<const CutFilePtr> earlier) {
  try {
    recognizer_.ForgetHeader();
    return RecognizeFromStart();
  } catch (const InvalidArgument&) {
    if (!HasColumns(recognizer_.schema()->format)) throw;
    const auto has_header = [this](const CutFilePtr& cut) { return TakeHeaderOf(*cut); };
    if (std::none_of(earlier.rbegin(), earlier.rend(), has_header)) throw;
  }
  return RecognizeFromStart();
}

std::unique_ptr<Parser> ChunkReader::RecognizeFromStart() {
  lines_.emplace(file_->Range(0, file_->size(), stop_), file_->name(), recognizer_.encoding_flag());
  return recognizer_.Open(*lines_, file_->name());
}

bool ChunkReader::TakeHeaderOf(const CutFile& cut) {
  if (headerless_.contains(&cut)) return false;
  const OpenFile file(cut.path);
  bool has_header = false;
  try {
    LineReader lines(file.Range(0, file.size(), stop_), file.name(), recognizer_.encoding_flag());
    has_header = recognizer_.Open(lines, file.name()) != nullptr;
  } catch (const InvalidArgument&) {
    has_header = false;  // The worker that takes a bad file's chunks reports the fault.
  }
  if (!has_header) headerless_.insert(&cut);
  return has_header;
}

std::uint64_t ChunkReader::PieceStart(std::uint64_t piece) const {
  if (piece == 0) return layout_.first_byte;
  const auto bytes = static_cast<__uint128_t>(cut_.bytes - layout_.first_byte);
  const auto offset = static_cast<std::uint64_t>(bytes * piece / pieces_);
  return RowStartAfter(*file_, layout_.first_byte + offset, layout_.delimiter);
}

void ChunkReader::OpenPiece(std::uint64_t piece) {
  lines_.reset();
  const std::uint64_t begin = PieceStart(piece);
  const std::uint64_t end = PieceStart(piece + 1);
  if (begin >= end) return;
  // Lines are numbered from the piece's start, because counting earlier lines would read the file.
  SetOrigin(piece == 0 ? file_->name() : fmt::format("{} after byte {}", file_->name(), begin));
  lines_.emplace(file_->Range(begin, end, stop_), origin_->name,
                 piece == 0 ? layout_.first_line : 1);
  lines_->SetDelimiter(layout_.delimiter);
}

void ChunkReader::SetOrigin(std::string name) {
  const std::size_t number = std::hash<std::string>()(name);
  origin_ = std::make_shared<Block::Origin>(Block::Origin{number, std::move(name), layout_.parser});
}

}  // namespace cr::learn
