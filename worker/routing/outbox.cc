#include "worker/routing/outbox.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/proto/data.pb.h"

namespace cr::worker {
namespace {

void Append(const Bytes& array, std::vector<Bytes>& pieces) {
  if (array.empty()) return;
  if (pieces.empty() || !pieces.back().Absorb(array)) pieces.push_back(array);
}

}  // namespace

Outbox::Outbox(Context& context)
    : context_(context),
      caches_(context.options.filter_cache_bytes),
      push_(std::make_unique<pb::Push>()),
      pull_(std::make_unique<pb::Pull>()) {}

Outbox::~Outbox() = default;

std::uint64_t Outbox::Issue(Stream* stream) {
  tickets_.emplace(++last_ticket_, stream);
  return last_ticket_;
}

Stream* Outbox::Holder(std::uint64_t ticket) const {
  const auto found = tickets_.find(ticket);
  return found == tickets_.end() ? nullptr : found->second;
}

template <typename Message>
auto& Outbox::AddSlice(Message& frame, std::uint64_t ticket, const Slice& slice, Request& request) {
  if (std::exchange(request.listed_in, frame_number_) != frame_number_) {
    request.listed_at = frame.tables_size() / 2;
    for (std::size_t part = 0; part < request.tables.size(); ++part) {
      frame.add_tables(Raw(request.tables[part]));
      frame.add_tables(request.WidthOf(part));
    }
  }
  auto& out = *frame.add_slices();
  out.set_ticket(ticket);
  out.set_arc(Raw(slice.arc));
  if (request.tables.empty()) return out;
  const Run only{0, slice.rows};
  const std::span<const Run> runs =
      slice.cut != nullptr ? request.partition->RunsOf(*slice.cut) : std::span(&only, 1);
  const int numbers = static_cast<int>(2 * runs.size());
  out.mutable_runs()->Reserve(numbers);
  std::uint32_t* next = out.mutable_runs()->AddNAlreadyReserved(numbers);
  for (const Run& run : runs) {
    *next++ = request.listed_at + run.part;
    *next++ = run.rows;
  }
  return out;
}

pb::PushSlice& Outbox::AddPush(std::uint64_t ticket, const Slice& slice, Request& request) {
  if (pull_->slices_size() > 0) Flush();
  ReserveInFrame(slice.bytes(), 1, slice, request);
  return AddSlice(*push_, ticket, slice, request);
}

pb::PullSlice& Outbox::AddPull(std::uint64_t ticket, const Slice& slice, Request& request,
                               std::size_t clock_parts) {
  if (push_->slices_size() > 0) Flush();
  ReserveInFrame(std::max(slice.bytes(), request.FloatsOf(slice) * sizeof(float)),
                 std::max<std::size_t>(clock_parts, 1), slice, request);
  return AddSlice(*pull_, ticket, slice, request);
}

void Outbox::ReserveInFrame(std::size_t bytes, std::size_t items, const Slice& slice,
                            const Request& request) {
  if (bytes_ >= kPayloadBytesTarget || items_ >= std::size_t{kItemsPerFrameMax} ||
      runs_ + 2 * kPartsMax > kRunsPerFrameMax) {
    Flush();
  }
  bytes_ += bytes;
  items_ += items;
  runs_ += slice.cut != nullptr ? slice.cut->run_count : 1;
  if (request.listed_in != frame_number_) runs_ += request.tables.size();
}

SentKeys Outbox::AttachKeys(const Slice& slice, const Request& request, bool again) {
  if (slice.consecutive) return {true, slice.range.first};
  if (request.encoder == nullptr || slice.keys.empty()) {
    Append(slice.keys, keys_);
    return {};
  }
  SentKeys sent;
  if (request.encoder->filters().keys) {
    const auto [kept, keep] = caches_.NumberKeys(connection_, slice.keys, again);
    sent = {.kept = kept, .keep = keep};
    if (kept != 0) return sent;
  }
  const WireArray array = request.encoder->EncodeKeys(slice.keys);
  sent.packed_bytes = array.packed_bytes;
  Append(array.bytes, keys_);
  return sent;
}

void Outbox::AttachValues(const Bytes& values) {
  static constexpr std::array<std::byte, kAlignment> kZeros{};
  Append(values, values_);
  Append({nullptr, kZeros.data(), Padded(values.size()) - values.size()}, values_);
}

void Outbox::Send(const pb::Query& query) {
  if (push_->slices_size() > 0) Flush();
  Send(MakeFrame(FrameType::kQuery, context_.map().version, query));
}

void Outbox::Send(OutFrame frame) {
  context_.bytes_sent += frame.header.size();
  for (const Bytes& piece : frame.payload) context_.bytes_sent += piece.size();
  context_.network.Send(connection_, std::move(frame));
}

void Outbox::Flush() {
  if (items_ == 0) return;
  const MapVersion version = context_.map().version;
  const bool pushes = push_->slices_size() > 0;
  for (const std::uint64_t number : caches_.TakeForgotten(connection_)) {
    (pushes ? push_->mutable_forget() : pull_->mutable_forget())->Add(number);
  }
  if (max_age_) pull_->set_max_age_us(max_age_->count());
  std::vector<Bytes> payload = std::exchange(keys_, {});
  std::ranges::move(values_, std::back_inserter(payload));
  values_.clear();
  Send(pushes ? MakeFrame(FrameType::kPush, version, *push_, std::move(payload))
              : MakeFrame(FrameType::kPull, version, *pull_, std::move(payload)));
  push_->Clear();
  pull_->Clear();
  ++frame_number_;
  bytes_ = items_ = runs_ = 0;
}

}  // namespace cr::worker
