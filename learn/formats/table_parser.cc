#include <algorithm>
#include <array>
#include <cstring>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/formats/cell_reader.h"
#include "learn/formats/crosses.h"
#include "learn/formats/feature_hash.h"
#include "learn/formats/other_header.h"
#include "learn/formats/parser.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kCriteoIdBytes = 8;

const std::array<std::uint8_t, 8192>& SmallBins() {
  static const auto bins = [] {
    std::array<std::uint8_t, 8192> table;
    for (std::size_t i = 0; i < table.size(); ++i) {
      table[i] = static_cast<std::uint8_t>(ComputeBin(static_cast<std::int64_t>(i)));
    }
    return table;
  }();
  return bins;
}

// The value of one to four digits, read at once because a loop over them would mispredict. 0 for no
// text. All ones for other text, or if `record` does not have four bytes from the cell's start.
std::uint32_t ShortCount(std::string_view cell, std::string_view record) {
  std::uint32_t digits = 0;
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(cell.data()) -
                                reinterpret_cast<std::uintptr_t>(record.data());
  if (cell.size() > sizeof digits || offset > record.size() ||
      record.size() - offset < sizeof digits)
    return ~0U;
  std::memcpy(&digits, cell.data(), sizeof digits);
  digits = static_cast<std::uint32_t>(std::uint64_t{digits ^ 0x30303030}
                                      << (8 * (sizeof digits - cell.size())));
  if ((((digits + 0x76767676) | digits) & 0x80808080) != 0) return ~0U;
  const std::uint32_t pairs = (digits * 10 + (digits >> 8)) & 0x00ff00ff;
  return (pairs & 0xff) * 100 + (pairs >> 16);
}

bool IsAsciiId(const char* id) {
  std::uint64_t bytes = 0;
  static_assert(sizeof bytes == kCriteoIdBytes);
  std::memcpy(&bytes, id, sizeof bytes);
  return (bytes & 0x8080808080808080) == 0;
}

class TableParser final : public Parser {
 public:
  TableParser(const TableLayout& layout, const Schema& schema, Labels labels)
      : layout_(layout),
        schema_(schema),
        labels_(labels),
        label_reader_(schema, layout.decimal, layout.encoding),
        cell_reader_(schema, layout.decimal, layout.encoding),
        crosses_(schema),
        other_header_(layout.header, layout.delimiter, layout.encoding) {
    for (std::size_t i = 0; i < layout.columns.size(); ++i) {
      const Column& column = layout.columns[i];
      if (!column.name.empty()) cells_least_ = i + 1;
      if (column.role == Role::kLabel) label_ = i;
      if (!IsFeature(column.role)) continue;
      fields_.emplace_back(i, column);
      ones_.insert(ones_.end(), IsNumberAndCategory(column.role) ? 2 : 1, 1);
    }
    if (!layout.has_header) return;
    is_other_header_ = [this](std::string_view record) {
      if (!other_header_.Match(record)) return false;
      Cells cells;
      return cells.Split(record, layout_.delimiter) && !IsHeader(cells);
    };
  }
  TableParser(const TableParser&) = delete;
  TableParser& operator=(const TableParser&) = delete;

  std::optional<Label> Parse(std::string_view record, ParserScratch& scratch,
                             Rows& rows) const override {
    Cells& cells = scratch.cells;
    if (record.find('\n') != kNone) CheckQuotedLines(record, scratch);
    if (!cells.Split(record, layout_.delimiter)) {
      Refuse(cells.size() - 1, cells[cells.size() - 1], "opens a quotation that is never closed");
    }
    const std::size_t used = cells.Used();
    if (used == 0 && labels_ == Labels::kUnused) {
      rows.EndRow(false);
      return Label::kMissing;
    }
    if (used == 0 || IsHeader(cells)) return std::nullopt;
    if (cells.size() < cells_least_ || used > layout_.columns.size()) {
      if (record.starts_with("# ")) return std::nullopt;
      RefuseSize(record, cells);
    }

    const auto target =
        labels_ == Labels::kRequired ? label_reader_.Read(cells[*label_]) : Target();
    if (!target) throw label_reader_.Describe(cells[*label_], NameOf(*label_));
    if (crosses_.empty()) {
      AddFeatures<false>(record, scratch, rows);
    } else {
      scratch.groups.clear();
      AddFeatures<true>(record, scratch, rows);
      crosses_.AddTo(rows, scratch.groups);
    }
    target->EndRow(rows);
    return target->label;
  }

  std::unique_ptr<Parser> Below(std::string_view header, const std::string& place) const override {
    const OtherHeader::Places places = other_header_.Match(header).value();
    Cells cells;
    cells.Split(header.substr(header.starts_with("# ") ? 2 : 0), layout_.delimiter);
    TableLayout layout = layout_;
    layout.header.assign(cells.begin(), cells.end());
    layout.columns.clear();
    for (std::size_t i = 0; i < places.size(); ++i) {
      layout.columns.push_back(places[i] ? layout_.columns[*places[i]]
                                         : Column{Printable(cells[i])});
    }
    std::vector<std::string> missing;
    for (std::size_t i = 0; i < layout_.columns.size(); ++i) {
      const Column& column = layout_.columns[i];
      const bool needed = IsFeature(column.role) || (i == label_ && labels_ == Labels::kRequired);
      if (needed && std::count(places.begin(), places.end(), i) == 0)
        missing.push_back(column.name);
    }
    if (missing.empty()) return MakeTableParser(layout, schema_, labels_);
    throw chainring::InvalidArgument(fmt::format(
        "{}: this header lacks columns that the model uses: {}", place, Listed(missing)));
  }

  const TableLayout* layout() const override { return &layout_; }

 private:
  template <bool kCrossed>
  void AddFeatures(std::string_view record, ParserScratch& scratch, Rows& rows) const {
    const std::size_t begin = rows.keys.size();
    rows.keys.resize(begin + ones_.size());
    rows.values.insert(rows.values.end(), ones_.begin(), ones_.end());
    std::uint64_t* const keys = rows.keys.data();
    const std::string_view* const cells = scratch.cells.begin();
    std::size_t end = begin;
    for (const Field& field : fields_) {
      const std::string_view cell = cells[field.cell];
      // Which of Criteo's cells are empty cannot be predicted, so those get a key that is dropped.
      if (field.role == Role::kToken && (cell.size() & ~kCriteoIdBytes) == 0) {
        const std::size_t present = cell.size() / kCriteoIdBytes;
        const std::array<const char*, 2> texts = {"00000000", cell.data()};
        if (!IsAsciiId(texts[present])) [[unlikely]] {
          cell_reader_.Text(field, cell, scratch.text);
        }
        keys[end] = FixedTextKey<kCriteoIdBytes>(field.seed, texts[present]);
        end += present;
      } else if (const std::uint32_t count =
                     field.role == Role::kCount ? ShortCount(cell, record) : ~0U;
                 count < small_bins_.size()) {
        keys[end] = BinKey(field.seed, small_bins_[count]);
        end += !cell.empty();
      } else {
        end += cell_reader_.Read(field, cell, scratch.text, keys + end, rows.values.data() + end);
      }
      if constexpr (kCrossed) scratch.groups.resize(end - begin, field.group);
    }
    rows.keys.resize(end);
    rows.values.resize(end);
  }

  // Two stray quotation marks, as in "Big and 5", make one valid cell of all the rows between them.
  // So a record is refused if each of its lines would be a row by itself.
  void CheckQuotedLines(std::string_view record, ParserScratch& scratch) const {
    std::size_t lines = 0;
    std::size_t fitting = 0;
    std::size_t labelled = 0;
    for (std::size_t at = 0, end = 0; at < record.size(); at = end + 1) {
      end = std::min(record.find('\n', at), record.size());
      const std::string_view line = record.substr(at, end - at);
      if (Trim(line).empty()) continue;
      ++lines;
      // The first line has the stray mark, and the others may have sound ones.
      scratch.text = line;
      if (at == 0 || !scratch.cells.Split(line, layout_.delimiter)) {
        std::erase(scratch.text, '"');
        scratch.cells.Split(scratch.text, layout_.delimiter);
      }
      const Cells& cells = scratch.cells;
      if (cells.size() < cells_least_ || cells.Used() > layout_.columns.size()) continue;
      ++fitting;
      labelled += label_ && label_reader_.Read(cells[*label_]);
    }
    if (fitting < 2) return;
    if (fitting == lines && (label_ ? labelled == lines : lines > 2)) {
      throw BadRow{.column = "1",
                   .text = Quoted(record),
                   .problem = fmt::format("has a quoted cell over {} lines that each look like a "
                                          "row; if a quotation mark is text, double it",
                                          lines),
                   .rows = lines};
    }
    scratch.doubtful_quote = scratch.doubtful_quote || !label_ || labelled >= 2;
  }

  // Files that were joined with cat have a header where each began.
  bool IsHeader(const Cells& cells) const {
    return layout_.has_header &&
           std::equal(layout_.header.begin(), layout_.header.end(), cells.begin(), cells.end());
  }

  std::string NameOf(std::size_t cell) const {
    if (cell >= layout_.columns.size()) return std::to_string(cell + 1);
    return ColumnName(cell, layout_.columns[cell].name);
  }

  [[noreturn]] void Refuse(std::size_t cell, std::string_view text, std::string problem) const {
    throw BadRow{NameOf(cell), Quoted(text), std::move(problem)};
  }

  [[noreturn]] void RefuseSize(std::string_view record, const Cells& cells) const {
    const bool few = cells.size() < cells_least_;
    Refuse(
        few ? cells.size() : layout_.columns.size(), record,
        fmt::format("has {} {}, but {} has {}", cells.size(), cells.size() == 1 ? "cell" : "cells",
                    layout_.has_header ? "the header" : "a row of this file",
                    few ? cells_least_ : layout_.columns.size()));
  }

  const TableLayout layout_;
  const Schema schema_;
  const Labels labels_;
  const LabelReader label_reader_;
  const CellReader cell_reader_;
  const Crosses crosses_;
  const OtherHeader other_header_;
  const std::array<std::uint8_t, 8192>& small_bins_ = SmallBins();
  std::vector<Field> fields_;
  std::vector<float> ones_;  // One for each feature that a row can have, crosses aside.
  std::optional<std::size_t> label_;
  std::size_t cells_least_ = 0;  // Columns with no name at the end of the header may be left off.
};

}  // namespace

std::unique_ptr<Parser> MakeTableParser(const TableLayout& layout, const Schema& schema,
                                        Labels labels) {
  return std::make_unique<TableParser>(layout, schema, labels);
}

}  // namespace cr::learn
