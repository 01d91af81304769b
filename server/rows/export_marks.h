#pragma once

#include <cstddef>
#include <cstdint>

#include "server/rows/zeroed_array.h"

namespace cr::server {

// The latest export that a head knew of when it last wrote a row, in two bytes. Zero means that the
// row has not been written while changes were tracked.
using ExportMark = std::uint16_t;
inline constexpr std::uint32_t kExportMarks = 65535;

inline ExportMark MarkOfExport(std::uint32_t number) {
  return number == 0 ? 0 : static_cast<ExportMark>((number - 1) % kExportMarks + 1);
}

// Picks the rows that were written since export `since`, or all rows if that is 0. Marks repeat, so
// a row that is 65,535 exports old can pass for a new one. An increment then repeats a row that has
// not changed, which is harmless.
struct MarkFilter {
  bool Takes(ExportMark mark) const {
    if (since == 0) return true;
    return mark != 0 && (MarkOfExport(last) + kExportMarks - mark) % kExportMarks <= last - since;
  }

  std::uint32_t since = 0;
  std::uint32_t last = 0;  // The table's latest export.
};

// A mark for each place of a row. It takes no memory until a mark is set.
class ExportMarks {
 public:
  bool any() const { return marks_.size() != 0; }
  ExportMark At(std::size_t place) const { return place < marks_.size() ? marks_[place] : 0; }
  void Set(std::size_t place, ExportMark mark) {
    if (mark == 0 && place >= marks_.size()) return;
    marks_.Cover(place + 1);
    marks_[place] = mark;
  }
  std::size_t MemoryBytes() const { return marks_.MemoryBytes(); }

 private:
  ZeroedArray<ExportMark> marks_;
};

}  // namespace cr::server
