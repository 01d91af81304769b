#include "membership/etcd/store.h"

#include <xxhash.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <sstream>
#include <thread>
#include <utility>

#include "core/base/log.h"
#include "membership/etcd/foreign_keys.h"

namespace cr::membership::etcd {
namespace {

using Contents = std::map<std::string, Bytes, std::less<>>;

constexpr Duration kTimeout = std::chrono::seconds(10);
constexpr Duration kRetryPause = std::chrono::milliseconds(100);
// The gateway of etcd 3.4.16 passes on no answer over 4 MiB.
constexpr std::size_t kPartsPerPage = 15;
// This is about what a write adds to etcd's history besides its record: two keys, and the head.
constexpr std::size_t kWriteOverheadBytes = 512;

struct Head {
  std::uint64_t version = kFormatVersion;
  std::uint64_t first = 0;  // Records are numbered from 1.
  std::uint64_t last = 0;
  std::uint64_t checksum = 0;  // Chained: each record's hash is seeded with the previous one.
  std::int64_t mark = 0;       // The revision up to which the next compaction goes.
  std::uint64_t bytes_since_mark = 0;

  std::string Text() const {
    return fmt::format("chainring {} {} {} {} {} {}", version, first, last, checksum, mark,
                       bytes_since_mark);
  }
};

std::uint64_t Checksum(std::string_view record, std::uint64_t before) {
  return XXH3_64bits_withSeed(record.data(), record.size(), before);
}

// A record is a sequence of entries: the key's size, the value's size, the key, and the value.
Bytes Encode(const Contents& entries) {
  ByteWriter writer;
  for (const auto& [key, value] : entries) {
    writer.Put<std::uint64_t>(key.size());
    writer.Put<std::uint64_t>(value.size());
    writer.PutArray(std::span<const char>(key));
    writer.PutArray(value.span());
  }
  return writer.Finish();
}

bool Decode(const Bytes& record, Contents& contents) {
  ByteReader reader(record.span());
  while (reader.ok() && !reader.done()) {
    const auto key_size = reader.Get<std::uint64_t>();
    const auto value_size = reader.Get<std::uint64_t>();
    const std::span<const char> key = reader.GetArray<char>(key_size);
    const std::span<const std::byte> value = reader.GetArray<std::byte>(value_size);
    contents[std::string(key.begin(), key.end())] = Bytes::Copy(value);
  }
  return reader.ok();
}

class Store final : public storage::Disk {
 public:
  Store(const Members& members, std::shared_ptr<Term> term, StoreLimits limits)
      : members_(members),
        head_key_(members.options.prefix + ":head"),
        log_{members.options.prefix + ":log/", members.options.prefix + ":log0"},
        term_(std::move(term)),
        limits_(limits),
        gateway_(members, kTimeout, [this] { return term_->Held(); }) {}

  ~Store() override {
    if (!writer_.joinable()) return;
    term_->End();
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    writer_.join();
  }

  Status Open(const std::function<bool()>& wanted) {
    Gateway reader(members_, kTimeout, wanted);
    const Status status = Load(reader);
    if (absl::IsDataLoss(status)) {
      damage_ = status;
      contents_.clear();
      head_ = {};
    } else if (absl::IsOutOfRange(status)) {
      return {Code::kUnavailable, status.message()};  // etcd was compacted between two pages.
    } else if (!status.ok()) {
      return status;
    }
    if (term_) writer_ = std::thread([this] { RunWriter(); });
    return Ok();
  }

  void Write(storage::WriteBatch batch, std::function<void(const Status&)> done) override {
    CR_CHECK(term_ != nullptr);
    {
      const std::scoped_lock lock(mutex_);
      queue_.emplace_back(std::move(batch), std::move(done));
    }
    wake_.notify_one();
  }

  Status WriteNow(storage::WriteBatch batch) override {
    const auto result = std::make_shared<std::promise<Status>>();
    std::future<Status> future = result->get_future();
    Write(std::move(batch), [result](const Status& status) { result->set_value(status); });
    return future.get();
  }

  Status Scan(storage::Space space, std::string_view begin, std::string_view end,
              const Visitor& visit) override {
    CR_CHECK(space == storage::Space::kMeta);
    const std::scoped_lock lock(mutex_);
    for (auto each = contents_.lower_bound(begin); each != contents_.end(); ++each) {
      if (each->first >= end || !visit(each->first, each->second)) break;
    }
    return damage_;
  }

  bool LostWrites() const override { return false; }

 private:
  std::string KeyOf(std::uint64_t record, std::size_t part) const {
    return fmt::format("{}{:016x}/{:08x}", log_.begin, record, part);
  }

  Status Damaged(std::string_view how) const {
    return Fail(Code::kDataLoss, "the map under {} in etcd is damaged: {}", members_.options.prefix,
                how);
  }

  Status ParseHead(const std::string& text) {
    std::istringstream in(text);
    std::string product;
    std::uint64_t version = 0;
    if (in >> product >> version && product == "chainring" && version > kFormatVersion) {
      return Fail(
          Code::kFailedPrecondition,
          "the map under {} in etcd has format version {}, but this program reads only up to "
          "version {}; use the release of Chainring that wrote it, or a later one",
          members_.options.prefix, version, kFormatVersion);
    }
    head_.version = version;
    in >> head_.first >> head_.last >> head_.checksum >> head_.mark >> head_.bytes_since_mark;
    const bool valid =
        head_.Text() == text && version != 0 && head_.first != 0 && head_.first <= head_.last;
    return valid ? Ok() : Damaged("its head is malformed");
  }

  Status Load(Gateway& reader) {
    const Result<Page> head = reader.Read(head_key_);
    if (!head.ok()) return head.status();
    if (head->entries.empty()) return Ok();
    head_revision_ = head->entries.front().modified;
    CR_RETURN_IF_ERROR(ParseHead(head->entries.front().value));

    std::vector<std::string> records;
    Transaction::Range rest{KeyOf(head_.first, 0), KeyOf(head_.last + 1, 0)};
    for (bool more = true; more;) {
      const Result<Page> page = reader.Read(rest, kPartsPerPage, head->revision);
      if (!page.ok()) return page.status();
      for (const Entry& part : page->entries) {
        if (part.key == KeyOf(head_.first + records.size(), 0)) records.emplace_back();
        if (records.empty()) return Damaged("its first record is missing");
        records.back() += part.value;
        rest.begin = part.key + '\0';
      }
      more = page->more && !page->entries.empty();
    }
    std::uint64_t checksum = 0;
    for (const std::string& record : records) checksum = Checksum(record, checksum);
    if (records.size() != head_.last - head_.first + 1) return Damaged("a record is missing");
    if (checksum != head_.checksum) return Damaged("it fails its checksum");
    for (const std::string& record : records) {
      if (!Decode(Bytes::Copy(record), contents_)) return Damaged("a record is malformed");
    }
    return Ok();
  }

  void RunWriter() {
    std::unique_lock lock(mutex_);
    for (;;) {
      wake_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
      if (queue_.empty()) return;
      const auto [batch, done] = std::move(queue_.front());
      queue_.pop_front();
      const Contents added = Apply(batch);
      lock.unlock();

      const bool full_record = !batch.erases.empty() || head_.last == 0 ||
                               head_.last - head_.first + 1 >= limits_.records_max;
      const std::int64_t mark = head_.mark;
      const Status status = Append(Encode(full_record ? contents_ : added).text(), full_record);
      if (!status.ok()) term_->End();
      if (done) done(status);
      if (head_.mark != mark && mark != 0) Compact(Revision{mark});
      lock.lock();
    }
  }

  // Applies the batch to `contents_`, and returns the entries that it puts.
  Contents Apply(const storage::WriteBatch& batch) {
    damage_ = Ok();
    for (const storage::WriteBatch::Erase& erase : batch.erases) {
      CR_CHECK(erase.space == storage::Space::kMeta && erase.begin <= erase.end);
      contents_.erase(contents_.lower_bound(erase.begin), contents_.lower_bound(erase.end));
    }
    Contents added;
    for (const storage::WriteBatch::Put& put : batch.puts) {
      CR_CHECK(put.space == storage::Space::kMeta);
      added[put.key] = contents_[put.key] = Bytes::Join(put.value);
    }
    return added;
  }

  Status Append(std::string_view record, bool full_record) {
    Head head = head_;
    head.version = kFormatVersion;
    ++head.last;
    if (full_record) head.first = head.last;
    head.checksum = Checksum(record, full_record ? 0 : head.checksum);
    if (head.bytes_since_mark >= limits_.history_bytes) {
      head.mark = Raw(head_revision_);
      head.bytes_since_mark = 0;
    }
    head.bytes_since_mark += record.size() + kWriteOverheadBytes;

    Transaction transaction{.key = head_key_, .modified = head_revision_, .fence = term_->fence()};
    std::size_t part = 0;
    for (;; ++part) {
      transaction.puts = {
          {KeyOf(head.last, part), std::string(record.substr(0, limits_.part_bytes))}};
      if (record.size() <= limits_.part_bytes) break;
      record.remove_prefix(limits_.part_bytes);
      if (const std::optional<Outcome> outcome = CommitWithRetry(transaction);
          !outcome || !outcome->applied)
        return Deposed();
    }
    transaction.puts.push_back({head_key_, head.Text()});
    // An earlier leader may have left further parts of a record with this number.
    transaction.erases.push_back({KeyOf(head.last, part + 1), log_.end});
    if (full_record) transaction.erases.push_back({log_.begin, KeyOf(head.first, 0)});

    const std::optional<Outcome> outcome = CommitWithRetry(transaction);
    if (!outcome) return Deposed();
    if (outcome->applied) {
      head_revision_ = outcome->revision;
    } else if (outcome->found && outcome->found->value == head.Text()) {
      head_revision_ = outcome->found->modified;  // An attempt whose answer was lost applied it.
    } else {
      return Deposed();
    }
    head_ = head;
    return Ok();
  }

  // Retries the transaction until etcd answers or the term ends. A duplicate that arrives late is
  // harmless: it either puts the same part again, or finds that the head has moved.
  std::optional<Outcome> CommitWithRetry(const Transaction& transaction) {
    std::string logged_error;
    for (; term_->Held(); std::this_thread::sleep_for(kRetryPause)) {
      Result<Outcome> outcome = gateway_.Commit(transaction);
      if (outcome.ok()) {
        if (!logged_error.empty()) Log(LogLevel::kInfo, "etcd takes changes to the map again");
        return *std::move(outcome);
      }
      if (logged_error == MessageOf(outcome.status()) || !term_->Held()) continue;
      logged_error = MessageOf(outcome.status());
      Log(LogLevel::kWarning, "changes to the map wait for {}", logged_error);
    }
    return std::nullopt;
  }

  static Status Deposed() { return Fail(Code::kAborted, "it no longer leads"); }

  // A failure is only logged, since the next compaction covers this one's range too.
  void Compact(Revision revision) {
    if (!MayCompact(revision)) return;
    const Status status = gateway_.Compact(revision);
    if (status.ok() || !term_->Held()) return;
    Log(LogLevel::kWarning, "cannot compact {}", MessageOf(status));
  }

  bool MayCompact(Revision revision) {
    const EtcdCompaction compaction = members_.options.compaction;
    if (compaction != EtcdCompaction::kUnlessShared) return compaction == EtcdCompaction::kAlways;
    // A key that has been deleted since `revision` still has a history to lose.
    Result<bool> shared = HoldsForeignKeys(gateway_);
    if (shared.ok() && !*shared) shared = HoldsForeignKeys(gateway_, revision);
    if (shared.ok() && !*shared) return true;
    // kOutOfRange means that another client has compacted further already.
    if (!term_->Held() || absl::IsOutOfRange(shared.status())) return false;
    Log(LogLevel::kWarning,
        "etcd is not compacted, since {}; unless it compacts itself (--auto-compaction-retention), "
        "it will reach its quota",
        shared.ok() ? "other programs' keys would lose their history"
                    : "it cannot be told whose keys it holds (" + MessageOf(shared.status()) + ")");
    return false;
  }

  const Members members_;
  const std::string head_key_;
  const Transaction::Range log_;
  const std::shared_ptr<Term> term_;
  const StoreLimits limits_;

  // Only the writer's thread uses these three.
  Gateway gateway_;
  Head head_;
  Revision head_revision_{};

  std::mutex mutex_;
  Contents contents_;  // Only the writer changes this, so it may read without the lock.
  Status damage_;
  std::deque<std::pair<storage::WriteBatch, std::function<void(const Status&)>>> queue_;
  bool stopping_ = false;
  std::condition_variable wake_;
  std::thread writer_;
};

}  // namespace

Result<std::unique_ptr<storage::Disk>> OpenStore(const Members& members, std::shared_ptr<Term> term,
                                                 const std::function<bool()>& wanted,
                                                 StoreLimits limits) {
  auto store = std::make_unique<Store>(members, std::move(term), limits);
  CR_RETURN_IF_ERROR(store->Open(wanted));
  return std::unique_ptr<storage::Disk>(std::move(store));
}

}  // namespace cr::membership::etcd
