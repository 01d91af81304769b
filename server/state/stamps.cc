#include "server/state/stamps.h"

#include <bit>
#include <vector>

#include "server/rows/sparse_image.h"

namespace cr::server {
namespace {

// A stamp is three numbers of 30 bits, which as the bits of a float are always finite: the low and
// the high part of its time, and its export's number above the flag of a tombstone.
constexpr std::uint32_t kFloats = 3;
constexpr int kBits = 30;
constexpr std::uint32_t kMask = (1U << kBits) - 1;
constexpr Duration kClockMax{std::int64_t{1} << (2 * kBits - 1)};
constexpr std::size_t kVisitBytes = 256 * kKiB;

const TableSpec& SpecOfStamps() {
  static const TableSpec spec{.dim = kFloats, .updater = {"assign"}};
  return spec;
}

}  // namespace

std::array<float, kFloats> PackStamp(const Stamp& stamp) {
  const auto part = [](std::uint64_t bits) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) & kMask);
  };
  const auto time = static_cast<std::uint64_t>(stamp.time.count());
  return {part(time), part(time >> kBits), part(stamp.last_export << 1 | (stamp.erased ? 1 : 0))};
}

Stamp UnpackStamp(const float* floats) {
  const auto part = [floats](int i) { return std::bit_cast<std::uint32_t>(floats[i]) & kMask; };
  return {Duration(std::int64_t{part(1)} << kBits | part(0)), part(2) >> 1, (part(2) & 1) != 0};
}

Stamps::Stamps() : rows_(CreateSparseRows(SpecOfStamps(), Initializer(SpecOfStamps()))) {}

void Stamps::SetSummary(const Summary& summary) {
  if (std::exchange(summary_, summary) != summary) summary_changed_ = tracking_;
}

void Stamps::Put(std::span<const Key> keys, const Stamp& stamp) {
  const std::vector<std::array<float, kFloats>> rows(keys.size(), PackStamp(stamp));
  if (!keys.empty()) rows_->Put(Keys::List(keys), rows[0].data());
}

void Stamps::Remove(std::span<const Key> keys) {
  if (!keys.empty()) rows_->Erase(Keys::List(keys));
}

std::optional<Stamp> Stamps::Find(Key key) const {
  std::array<float, kFloats> row{};
  bool stored = false;
  rows_->Get(Keys::List({&key, 1}), &stored, row.data());
  return stored ? std::optional(UnpackStamp(row.data())) : std::nullopt;
}

bool Stamps::VisitPage(Rows::Cursor& cursor, const Visit& visit) const {
  ByteWriter out;
  if (!rows_->NextPage(cursor, kVisitBytes, out)) return false;
  const Bytes page = out.Finish();
  const SparseImage image = SparseImage::Parse(page.span(), kFloats).value();
  for (std::size_t i = 0; i < image.keys.size(); ++i) {
    visit(image.keys[i], UnpackStamp(&image.rows[i * kFloats]));
  }
  return true;
}

std::uint64_t Stamps::Pages() const { return ImageBytes() / kVisitBytes + 2; }

void Stamps::VisitAll(const Visit& visit) const {
  for (Rows::Cursor cursor; VisitPage(cursor, visit);) {
  }
}

void Stamps::Track(Tracker tracker, bool on) {
  tracking_[Raw(tracker)] = on;
  if (!on) summary_changed_[Raw(tracker)] = false;
  rows_->Track(tracker, on);
}

bool Stamps::HasChanges(Tracker tracker) const {
  return summary_changed_[Raw(tracker)] || rows_->HasChanges(tracker);
}

void Stamps::TakeChanges(Tracker tracker, ByteWriter& out) {
  summary_changed_[Raw(tracker)] = false;
  out.Put(summary_);
  if (rows_->HasChanges(tracker)) rows_->TakeChanges(tracker, out);
}

bool Stamps::NextPage(Rows::Cursor& cursor, bool unsaved_only, std::size_t bytes_max,
                      ByteWriter& out) {
  out.Put(summary_);
  return unsaved_only ? rows_->NextUnsavedPage(cursor, bytes_max, out)
                      : rows_->NextPage(cursor, bytes_max, out);
}

bool Stamps::Valid(std::span<const std::byte> image) const {
  ByteReader in(image);
  const auto summary = in.Get<Summary>();
  return in.ok() && summary.clock >= Duration{} && summary.clock < kClockMax &&
         (in.done() || rows_->Valid(image.subspan(sizeof(Summary))));
}

void Stamps::Apply(std::span<const std::byte> image) {
  summary_ = ByteReader(image).Get<Summary>();
  summary_changed_[Raw(Tracker::kWriteBehind)] = tracking_[Raw(Tracker::kWriteBehind)];
  if (image.size() > sizeof(Summary)) rows_->Apply(image.subspan(sizeof(Summary)));
}

std::uint64_t Stamps::Digest() const {
  const std::uint64_t summary =
      summary_ == Summary{} ? 0 : RowDigest(std::as_bytes(std::span(&summary_, 1)));
  return summary + rows_->Digest();
}

}  // namespace cr::server
