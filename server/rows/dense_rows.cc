#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "core/base/floats.h"
#include "core/base/limits.h"
#include "server/rows/change_set.h"
#include "server/rows/stores.h"

namespace cr::server {
namespace {

static_assert(kDenseFloatsMax <= std::uint64_t{1} << kRunKeyBits);

constexpr std::size_t kPageRowsMax = kPageBytes / sizeof(float);

// Pages hold their rows field by field, so that a run of keys is a run of memory for the updater
// and for a pull. They are numbered in the order of their making, and stay until the table goes.
class DenseRows final : public Rows {
 public:
  DenseRows(const TableSpec& spec, Key first, std::uint64_t count, Initializer initializer)
      : updater_(Updater::Shared(spec.updater, spec.dim)),
        initializer_(std::move(initializer)),
        dim_(spec.dim),
        width_(updater_->width()),
        first_(first),
        count_(count),
        page_rows_(std::max<std::uint64_t>(std::min(kPageRowsMax / width_, count), 1)),
        page_words_((page_rows_.value() + ChangeSet::kWordBits - 1) / ChangeSet::kWordBits) {}

  void Reconfigure(const UpdaterSpec& updater) override {
    updater_ = Updater::Shared(updater, dim_);
    CR_CHECK(updater_->width() == width_);
  }

  void Pull(Keys keys, float* out, RowHints) const override {
    ForPieces(keys, [&](Place place, std::size_t index, std::size_t rows) {
      const auto found = numbers_.find(place.page_key);
      if (found == numbers_.end()) {
        initializer_.Fill(place.page_key + place.row, rows, out + index * dim_);
      } else {
        CopyRow(pages_[found->second].floats() + place.row * dim_, rows * dim_, out + index * dim_);
      }
    });
  }

  std::vector<Key> Update(Keys keys, const float* values, RowHints) override {
    if (!keys.list.empty() && IsNarrow(*updater_)) return UpdateGathered(keys.list, values);
    std::vector<Key> overflowed;
    std::array<bool, kPageRowsMax> refused;
    ForPieces(keys, [&](Place place, std::size_t index, std::size_t rows) {
      const Piece piece = Make(place, rows);
      std::fill_n(refused.begin(), rows, false);
      const std::size_t count = updater_->Update(View(piece), values + index * dim_, &refused[0]);
      if (count == 0) return NoteChanged(piece);
      for (std::size_t i = 0; i < rows; ++i) {
        if (refused[i]) {
          overflowed.push_back(keys[index + i]);
        } else {
          NoteChanged({piece.page, piece.row + i, 1});
        }
      }
    });
    return overflowed;
  }

  void Set(Keys keys, const float* weights) override {
    ForPieces(keys, [&](Place place, std::size_t index, std::size_t rows) {
      const Piece piece = Make(place, rows);
      const Batch batch = View(piece);
      CopyFinite(weights + index * dim_, rows * dim_, batch.fields[0]);
      updater_->Start(batch);
      NoteChanged(piece);
    });
  }

  void Erase(Keys keys) override {
    ForPieces(keys, [&](Place place, std::size_t, std::size_t rows) {
      const auto found = numbers_.find(place.page_key);
      if (found == numbers_.end()) return;
      const Piece piece{found->second, place.row, rows};
      Reset(KeyOf(piece), View(piece));
      NoteChanged(piece);
    });
  }

  std::size_t width() const override { return width_; }

  void Get(Keys keys, bool* stored, float* out) const override {
    ForPieces(keys, [&](Place place, std::size_t index, std::size_t rows) {
      const auto found = numbers_.find(place.page_key);
      std::fill_n(stored + index, rows, found != numbers_.end());
      for (std::size_t i = 0; out != nullptr && found != numbers_.end() && i < rows; ++i) {
        Copy(View({found->second, place.row + i, 1}),
             updater_->View(out + (index + i) * width_, 1, 0, 1));
      }
    });
  }

  void Put(Keys keys, const float* whole) override {
    std::vector<float> row(width_);
    ForPieces(keys, [&](Place place, std::size_t index, std::size_t rows) {
      const Piece piece = Make(place, rows);
      for (std::size_t i = 0; i < rows; ++i) {
        CopyFinite(whole + (index + i) * width_, width_, row.data());
        Copy(updater_->View(row.data(), 1, 0, 1), View({piece.page, piece.row + i, 1}));
      }
      NoteChanged(piece);
    });
  }

  Growth GrowthOf(Keys keys) const override {
    absl::flat_hash_set<Key> new_pages;
    ForPieces(keys, [&](Place place, std::size_t, std::size_t) {
      if (!numbers_.contains(place.page_key)) new_pages.insert(place.page_key);
    });
    return {!new_pages.empty(), new_pages.size() * PageBytes()};
  }

  void Mark(Keys keys, ExportMark mark, RowHints) override {
    ForPieces(keys, [&](Place place, std::size_t, std::size_t rows) {
      const auto found = numbers_.find(place.page_key);
      if (found == numbers_.end()) return;
      const Piece piece{found->second, place.row, rows};
      for (std::size_t i = 0; i < rows; ++i) marks_.Set(FirstMark(piece) + i, mark);
      NoteChanged(piece);
    });
  }

  bool HasMarks() const override { return marks_.any(); }
  void ForgetMarks() override { marks_ = {}; }

  void OfferKeys(MarkFilter filter, LeastKeys& least) const override {
    for (std::size_t page = 0; page < pages_.size(); ++page) {
      for (std::size_t row = 0; row < RowsOf(pages_[page]); ++row) {
        if (filter.Takes(marks_.At(FirstMark({page, row, 1})))) least.Offer(pages_[page].key + row);
      }
    }
  }

  void Track(Tracker tracker, bool on) override {
    std::unique_ptr<ChangeSet>& changes = changes_[Raw(tracker)];
    if (on != (changes != nullptr)) changes = on ? std::make_unique<ChangeSet>() : nullptr;
    CoverPages();
  }

  bool HasChanges(Tracker tracker) const override {
    const ChangeSet* changes = changes_[Raw(tracker)].get();
    return changes != nullptr && !changes->empty();
  }

  void TakeChanges(Tracker tracker, ByteWriter& out) override {
    std::vector<Piece> pieces;
    if (ChangeSet* changes = changes_[Raw(tracker)].get()) {
      const std::span<std::uint32_t> words = changes->words();
      std::sort(words.begin(), words.end());
      changes->Drain(
          [&](std::uint32_t word, std::uint64_t bits) { AppendPieces(word, bits, pieces); });
    }
    for (const Piece& piece : pieces) pages_[piece.page].unsaved = true;
    WriteImage(pieces, out);
  }

  // The cursor counts rows in the order of the pages' numbers.
  bool NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const override {
    const std::uint64_t page_rows = page_rows_.value();
    if (cursor.next == 0) cursor.end = pages_.size() * page_rows;
    const std::uint64_t end = std::min(cursor.end, pages_.size() * page_rows);
    std::vector<Piece> pieces;
    std::size_t room = std::max<std::size_t>(bytes_max / (width_ * sizeof(float)), 1);
    while (room > 0 && cursor.next < end) {
      const std::size_t page = cursor.next / page_rows;
      const std::size_t row = cursor.next % page_rows;
      const std::size_t left = RowsOf(pages_[page]) - row;
      pieces.push_back({page, row, std::min(room, left)});
      cursor.next += room < left ? room : page_rows - row;
      room -= pieces.back().rows;
    }
    if (pieces.empty()) return false;
    WriteImage(pieces, out);
    return true;
  }

  // Here the cursor counts pages.
  bool NextUnsavedPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) override {
    if (cursor.next == 0) cursor.end = pages_.size();
    std::vector<Piece> pieces;
    for (; cursor.next < cursor.end && pieces.size() * PageBytes() < bytes_max; ++cursor.next) {
      Page& page = pages_[cursor.next];
      if (std::exchange(page.unsaved, false)) pieces.push_back({cursor.next, 0, RowsOf(page)});
    }
    if (pieces.empty()) return false;
    WriteImage(pieces, out);
    return true;
  }

  void MarkAllSaved() override {
    for (Page& page : pages_) page.unsaved = false;
  }

  std::uint64_t UnsavedBytes() const override {
    return std::ranges::count(pages_, true, &Page::unsaved) * PageBytes();
  }

  bool Valid(std::span<const std::byte> bytes) const override {
    const std::optional<Image> image = Parse(bytes);
    return image && FindNotFinite(image->floats) == image->floats.size();
  }

  void Apply(std::span<const std::byte> bytes) override {
    const std::optional<Image> image = Parse(bytes);
    CR_CHECK(image.has_value());
    std::size_t done = 0;
    for (const Run run : image->runs) {
      ForPieces(Keys::Consecutive(run.first(), run.rows()),
                [&](Place place, std::size_t, std::size_t rows) {
                  const Piece piece = Make(place, rows);
                  // Only read.
                  auto* floats = const_cast<float*>(image->floats.data());
                  Copy(updater_->View(floats, image->rows, done, rows), View(piece));
                  NoteChanged(Tracker::kWriteBehind, piece);
                  pages_[piece.page].unsaved = true;
                  ApplyMarks(*image, done, piece);
                  done += rows;
                });
    }
  }

  std::uint64_t Digest() const override {
    // Each is laid out as a sparse entry: a key, then the row.
    constexpr std::size_t kKeyFloats = sizeof(Key) / sizeof(float);
    std::vector<float> stored(pages_.empty() ? 0 : kKeyFloats + width_);
    std::vector<float> initial(stored.size());
    const std::span<const std::byte> bytes = std::as_bytes(std::span(stored));
    std::uint64_t sum = 0;
    for (std::size_t page = 0; page < pages_.size(); ++page) {
      for (std::size_t row = 0; row < RowsOf(pages_[page]); ++row) {
        const Key key = pages_[page].key + row;
        std::memcpy(stored.data(), &key, sizeof(key));
        std::memcpy(initial.data(), &key, sizeof(key));
        Copy(View({page, row, 1}), updater_->View(&stored[kKeyFloats], 1, 0, 1));
        Reset(key, updater_->View(&initial[kKeyFloats], 1, 0, 1));
        if (std::memcmp(bytes.data(), initial.data(), bytes.size()) != 0) sum += RowDigest(bytes);
      }
    }
    return sum;
  }

  std::uint64_t RowCount() const override { return count_; }

  std::uint64_t ImageBytes() const override {
    return std::min(pages_.size() * page_rows_.value(), count_) * width_ * sizeof(float);
  }

  std::uint64_t MemoryBytes() const override {
    std::uint64_t bytes = sizeof(*this) + pages_.size() * PageBytes() + marks_.MemoryBytes() +
                          pages_.capacity() * sizeof(Page) +
                          numbers_.capacity() * (sizeof(decltype(numbers_)::value_type) + 1);
    for (const std::unique_ptr<ChangeSet>& changes : changes_) {
      if (changes != nullptr) bytes += changes->MemoryBytes();
    }
    return bytes;
  }

 private:
  struct Page {
    float* floats() const { return reinterpret_cast<float*>(memory.data()); }

    Key key;  // Of its first row.
    Block memory;
    bool unsaved = false;
  };
  // Where a row is, or would be if its page were made.
  struct Place {
    Key page_key;
    std::size_t row;
  };
  // Neighbouring rows of a page that exists.
  struct Piece {
    std::size_t page;
    std::size_t row;
    std::size_t rows;
  };
  struct Image {
    std::span<const Run> runs;
    std::size_t rows = 0;
    std::span<const float> floats;
    std::span<const ExportMark> marks;
  };

  std::size_t PageBytes() const { return page_rows_.value() * width_ * sizeof(float); }
  std::size_t RowsOf(const Page& page) const {
    return std::min(page_rows_.value(), first_ + count_ - page.key);
  }
  Key KeyOf(const Piece& piece) const { return pages_[piece.page].key + piece.row; }
  std::size_t FirstMark(const Piece& piece) const {
    return piece.page * page_rows_.value() + piece.row;
  }
  Batch View(const Piece& piece) const {
    return updater_->View(pages_[piece.page].floats(), page_rows_.value(), piece.row, piece.rows);
  }

  bool Holds(Key first, std::uint64_t rows) const {
    return first - first_ < count_ && rows <= count_ - (first - first_);
  }

  Place PlaceOf(Key key, std::uint64_t rows) const {
    CR_CHECK(Holds(key, rows));
    const Key page_key = first_ + page_rows_.Quotient(key - first_) * page_rows_.value();
    return {page_key, key - page_key};
  }

  // Calls `visit(place, index of its first key, rows)` for each stretch that lies in one page.
  template <typename Visit>
  void ForPieces(Keys keys, Visit visit) const {
    if (!keys.list.empty()) {
      for (std::size_t i = 0; i < keys.count; ++i) visit(PlaceOf(keys.list[i], 1), i, 1);
      return;
    }
    for (std::size_t index = 0; index < keys.count;) {
      const Place place = PlaceOf(keys.first + index, keys.count - index);
      const std::size_t rows = std::min(keys.count - index, page_rows_.value() - place.row);
      visit(place, index, rows);
      index += rows;
    }
  }

  // Makes the page if need be.
  Piece Make(Place place, std::size_t rows) {
    const auto found = numbers_.find(place.page_key);
    return {found != numbers_.end() ? found->second : AddPage(place.page_key), place.row, rows};
  }

  std::size_t AddPage(Key key) {
    const std::size_t number = pages_.size();
    pages_.push_back({key, Block(PageBytes())});
    numbers_.emplace(key, number);
    Reset(key, View({number, 0, RowsOf(pages_.back())}));
    CoverPages();
    return number;
  }

  void Reset(Key first, const Batch& batch) const {
    initializer_.Fill(first, batch.rows, batch.fields[0]);
    updater_->Start(batch);
  }

  void Copy(const Batch& from, const Batch& to) const {
    const std::span<const Field> fields = updater_->fields();
    for (std::size_t f = 0; f < fields.size(); ++f) {
      CopyRow(from.fields[f], from.rows * fields[f].width, to.fields[f]);
    }
  }

  std::vector<Key> UpdateGathered(std::span<const Key> keys, const float* values) {
    const std::size_t batch_rows = BatchRows(width_);
    std::array<Piece, kBatchRowsMax> pieces;
    std::array<float*, kBatchRowsMax> floats;
    alignas(kCacheLineBytes) std::array<float, kBatchFloats> memory;
    std::vector<Key> overflowed;
    for (std::size_t first = 0; first < keys.size(); first += batch_rows) {
      const std::size_t count = std::min(batch_rows, keys.size() - first);
      for (std::size_t i = 0; i < count; ++i) {
        pieces[i] = Make(PlaceOf(keys[first + i], 1), 1);
        floats[i] = pages_[pieces[i].page].floats();
        __builtin_prefetch(floats[i] + pieces[i].row * dim_);
      }
      // Calls `visit(in the page, in the batch, floats)` for each field of each row.
      const auto for_each_field = [&](auto visit) {
        for (const Field field : updater_->fields()) {
          const std::size_t start = field.offset * page_rows_.value();
          float* gathered = &memory[field.offset * count];
          for (std::size_t i = 0; i < count; ++i, gathered += field.width) {
            visit(floats[i] + start + pieces[i].row * field.width, gathered, field.width);
          }
        }
      };
      for_each_field([](float* row, float* copy, std::size_t n) { CopyRow(row, n, copy); });
      std::array<bool, kBatchRowsMax> refused{};
      updater_->Update(updater_->View(memory.data(), count, 0, count), values + first * dim_,
                       refused.data());
      for_each_field([](float* row, float* copy, std::size_t n) { CopyRow(copy, n, row); });
      for (std::size_t i = 0; i < count; ++i) {
        if (refused[i]) {
          overflowed.push_back(keys[first + i]);
        } else {
          NoteChanged(pieces[i]);
        }
      }
    }
    return overflowed;
  }

  // In a ChangeSet, each page has `page_words_` whole words.
  std::size_t FirstBit(std::size_t page) const { return page * page_words_ * ChangeSet::kWordBits; }

  void CoverPages() {
    for (const std::unique_ptr<ChangeSet>& changes : changes_) {
      if (changes != nullptr) changes->Cover(FirstBit(pages_.size()));
    }
  }

  void NoteChanged(Tracker tracker, const Piece& piece) {
    ChangeSet* changes = changes_[Raw(tracker)].get();
    if (changes != nullptr) changes->AddRun(FirstBit(piece.page) + piece.row, piece.rows);
  }
  void NoteChanged(const Piece& piece) {
    NoteChanged(Tracker::kDelta, piece);
    NoteChanged(Tracker::kWriteBehind, piece);
  }

  // Each stretch of set bits is a piece, or the continuation of the last one.
  void AppendPieces(std::size_t word, std::uint64_t bits, std::vector<Piece>& pieces) const {
    const std::size_t page = word / page_words_;
    while (bits != 0) {
      const int start = std::countr_zero(bits);
      const auto rows = static_cast<std::size_t>(std::countr_one(bits >> start));
      const std::size_t row = word % page_words_ * ChangeSet::kWordBits + start;
      if (!pieces.empty() && pieces.back().page == page &&
          pieces.back().row + pieces.back().rows == row) {
        pieces.back().rows += rows;
      } else {
        pieces.push_back({page, row, rows});
      }
      bits &= bits + (std::uint64_t{1} << start);
    }
  }

  void WriteImage(std::span<const Piece> pieces, ByteWriter& out) const {
    out.Put(ImageHeader{ImageHeader::Layout::kDense, static_cast<std::uint32_t>(width_), 0,
                        pieces.size()});
    Run* runs = out.Extend<Run>(pieces.size()).data();
    std::size_t rows = 0;
    for (const Piece& piece : pieces) {
      *runs++ = Run::Of(KeyOf(piece), piece.rows);
      rows += piece.rows;
    }
    float* floats = out.Extend<float>(rows * width_).data();
    std::size_t done = 0;
    for (const Piece& piece : pieces) {
      Copy(View(piece), updater_->View(floats, rows, done, piece.rows));
      done += piece.rows;
    }
    if (!marks_.any()) return;
    ExportMark* mark = out.Extend<ExportMark>(rows).data();
    for (const Piece& piece : pieces) {
      for (std::size_t i = 0; i < piece.rows; ++i) *mark++ = marks_.At(FirstMark(piece) + i);
    }
  }

  // The piece starts at row `first` of the image.
  void ApplyMarks(const Image& image, std::size_t first, const Piece& piece) {
    if (image.marks.empty() && !marks_.any()) return;
    for (std::size_t i = 0; i < piece.rows; ++i) {
      marks_.Set(FirstMark(piece) + i, image.marks.empty() ? 0 : image.marks[first + i]);
    }
  }

  std::optional<Image> Parse(std::span<const std::byte> bytes) const {
    ByteReader reader(bytes);
    const auto header = reader.Get<ImageHeader>();
    if (header.layout != ImageHeader::Layout::kDense || header.width != width_ ||
        header.erased != 0) {
      return {};
    }
    Image image{.runs = reader.GetArray<Run>(header.count)};
    for (const Run run : image.runs) {
      if (!Holds(run.first(), run.rows())) return {};
      image.rows += run.rows();
    }
    image.floats = reader.GetArray<float>(image.rows, width_);
    if (!reader.done()) image.marks = reader.GetArray<ExportMark>(image.rows);
    if (!reader.done()) return {};
    return image;
  }

  std::shared_ptr<const Updater> updater_;
  const Initializer initializer_;
  const std::size_t dim_;
  const std::size_t width_;
  const Key first_;
  const std::uint64_t count_;
  const Divisor page_rows_;
  const std::size_t page_words_;
  std::vector<Page> pages_;
  absl::flat_hash_map<Key, std::size_t> numbers_;      // Of pages, by their first keys.
  std::array<std::unique_ptr<ChangeSet>, 2> changes_;  // By Tracker; null while it is off.
  ExportMarks marks_;
};

}  // namespace

std::unique_ptr<Rows> CreateDenseRows(const TableSpec& spec, std::optional<KeyRange> keys,
                                      Initializer initializer) {
  return std::make_unique<DenseRows>(spec, keys ? keys->first : 0,
                                     keys ? keys->last - keys->first + 1 : 0,
                                     std::move(initializer));
}

}  // namespace cr::server
