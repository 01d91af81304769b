#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "server/cold/cold_layer.h"
#include "storage/disk.h"

namespace cr::server {

// A table on an arc, as the ColdStore sees it.
struct ColdTable {
  TableId id{};
  std::size_t width = 0;  // Of a stored row.
};

// Records that a background job has read, in key order.
struct RecordList {
  // Returns false if the value is no record of that width.
  [[nodiscard]] bool Add(Key key, std::string_view value, std::size_t width);
  void DropLast();
  RecordFloats At(std::size_t i) const {
    return std::span(floats).first(ends[i]).subspan(i == 0 ? 0 : ends[i - 1]);
  }

  std::vector<Key> keys;
  std::vector<std::size_t> ends;
  std::vector<float> floats;
};

// The classes below are reads of the disk that run in the background. Once one is ready, it gives
// the records as they are at the time of asking, and not as they were read. To do so it keeps every
// layer since it began, so nothing that may wait for long must hold one.

// Looks up some keys.
class ColdLookup {
 public:
  explicit ColdLookup(const ColdRows& cold) : copy_(cold.copy()), layers_(cold.oldest_unstored()) {}

  // Call this before the look-up begins.
  void Ask(const ColdTable& table, Key key);

  bool ready() const { return ready_; }
  bool KeepsStoredLayers(const ColdRows& cold) const { return layers_ != cold.oldest_unstored(); }
  // Returns nothing if the look-up knows nothing of the key, and no floats if it has no record.
  std::optional<RecordFloats> Find(TableId table, Key key) const;

 private:
  friend class ColdReader;
  struct Part {
    std::size_t width = 0;
    std::vector<Key> asked;
    RecordList found;
  };

  const ColdCopy copy_;
  const std::shared_ptr<const ColdLayer> layers_;
  std::map<TableId, Part> parts_;
  bool ready_ = false;
};

// Reads the first records of a range of keys.
class ColdRange {
 public:
  // All records from the range's start up to `through`, but perhaps for some that are not wanted.
  struct Page {
    SortedRecords records;
    Key through = 0;
  };

  ColdRange(const ColdRows& cold, TableId table, KeyRange range)
      : layers_(cold.oldest_unstored()), table_(table), range_(range) {}

  bool ready() const { return ready_; }
  // The page is valid for as long as this object lasts.
  Page Records() const;

 private:
  friend class ColdReader;

  const std::shared_ptr<const ColdLayer> layers_;
  const TableId table_;
  KeyRange range_;
  RecordList found_;
  std::size_t passed_over_ = 0;
  bool ready_ = false;
};

// Sums up the records of some tables, as they were when it began. It keeps no layers.
class ColdDigest {
 public:
  std::optional<std::uint64_t> value() const { return ready_ ? std::optional(sum_) : std::nullopt; }
  void Cancel() { cancelled_ = true; }

 private:
  friend class ColdReader;

  std::uint64_t sum_ = 0;
  std::atomic<bool> cancelled_ = false;
  bool ready_ = false;
};

// Starts a lane's reads of cold records. After a failed read, nothing becomes ready any more.
class ColdReader {
 public:
  // This runs on the lane, once the read is ready.
  using Wake = std::function<void()>;
  // This runs on another thread.
  using Wanted = std::function<bool(const ColdRecord&)>;

  explicit ColdReader(storage::Disk& disk) : disk_(disk) {}

  // The look-ups of one turn begin together, at Flush.
  void Begin(std::shared_ptr<ColdLookup> lookup, Wake wake);
  void Flush();

  // Reads until the disk has given `count` wanted records, which is not zero, or many others.
  std::shared_ptr<ColdRange> ReadRange(const ColdRows& cold, const ColdTable& table, KeyRange range,
                                       std::size_t count, Wanted wanted, Wake wake);
  std::shared_ptr<ColdDigest> Digest(const ColdRows& cold, std::span<const TableId> tables,
                                     Wake wake);

  const Status& failure() const { return failure_; }

 private:
  // `step` returns whether it has more to do.
  void Run(storage::Job kind, std::function<Result<bool>()> step, std::function<void()> done);
  static Status LookUp(storage::ColdStore& store,
                       std::span<const std::shared_ptr<ColdLookup>> lookups);

  storage::Disk& disk_;
  std::vector<std::shared_ptr<ColdLookup>> lookups_;
  std::vector<Wake> wakes_;
  std::size_t keys_ = 0;
  Status failure_;
};

// Wraps a Wake, and remembers that it was called. Its copies stay usable after it has gone.
class NotedWake {
 public:
  explicit NotedWake(ColdReader::Wake wake)
      : wake_([woken = woken_, wake = std::move(wake)] {
          *woken = true;
          wake();
        }) {}

  const ColdReader::Wake& wake() const { return wake_; }
  // Whether some read has become ready since the last call.
  bool TakeWakeUp() { return std::exchange(*woken_, false); }

 private:
  const std::shared_ptr<bool> woken_ = std::make_shared<bool>();
  const ColdReader::Wake wake_;
};

}  // namespace cr::server
