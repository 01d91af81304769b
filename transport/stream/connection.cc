#include "transport/stream/connection.h"

#include <algorithm>
#include <array>

#include "transport/stream/verbs_counts.h"

namespace cr::transport {
namespace {

constexpr std::size_t kWriteBytesPerTurn = 4 * kMiB;
constexpr std::size_t kEncodedBytesTarget = 256 * kKiB;
// Over shared memory a frame of this size leaves before the turn ends, so that the peer works on it
// while the next is made. For smaller frames, a wake-up each would cost more than that gains.
constexpr std::size_t kPromptBytesMin = 128 * kKiB;

}  // namespace

void Connection::Start(std::unique_ptr<Stream> stream, Handshake handshake) {
  CR_CHECK(!open());
  stream_ = std::move(stream);
  handshake_ = std::move(handshake);
  handshake_output_.Consume(handshake_output_.size());
  handshake_output_.Append(handshake_->TakeOutput());
}

Status Connection::AdvanceHandshake() {
  while (handshake_->pending()) {
    const Result<std::size_t> size = stream_->Read(handshake_->Space());
    if (!size.ok()) {
      if (!stream_->refused()) return size.status();
      handshake_->Refuse(size.status());
      break;
    }
    if (*size == 0) break;
    handshake_->Bind(stream_->binding());
    handshake_->Commit(*size);
    handshake_output_.Append(handshake_->TakeOutput());
  }
  if (!open()) return Ok();
  if (handshake_->read_only()) stream_->ForbidLoans();
  SetUpCodec();
  return Ok();
}

void Connection::MoveTo(std::unique_ptr<Stream> stream) {
  CR_CHECK(open() && frames_.empty());
  // The verdict is still to go by the old stream. A new socket has room for it, and sends it even
  // when it is closed.
  if (!handshake_output_.empty()) stream_->Write(handshake_output_);
  handshake_output_.Consume(handshake_output_.size());
  stream_ = std::move(stream);
  SetUpCodec();
}

void Connection::SetUpCodec() {
  shared_ = stream_->shared_payloads();
  const CodecOptions options{!stream_->protects_bytes(), shared_, peer_read_only()};
  encoder_ = FrameEncoder(options);
  decoder_ = FrameDecoder(options);
}

bool Connection::MayEncode() {
  return open() && frames_.size() < kEncodedBytesTarget &&
         (shared_ == nullptr || shared_->HasRoom());
}

void Connection::Encode(OutFrame frame, std::size_t size) {
  CR_CHECK(encoder_.Encode(std::move(frame), frames_).ok());
  if (shared_ != nullptr && size >= kPromptBytesMin) frames_.Consume(stream_->Write(frames_));
}

Status Connection::Send(OutFrame frame) {
  const Result<std::size_t> size = EncodedSize(frame);
  if (!size.ok()) return size.status();
  if (waiting_.empty() && MayEncode()) {
    Encode(std::move(frame), *size);
    return Ok();
  }
  waiting_bytes_ += *size;
  // A small piece is copied, since it could pin a large buffer that the backlog does not count.
  for (Bytes& piece : frame.payload) {
    if (piece.size() < FrameEncoder::kSharedBytesMin) piece = Bytes::Copy(piece.span());
  }
  waiting_.push_back(std::move(frame));
  return Ok();
}

bool Connection::Flush() {
  if (open() && stream_->verbs()) {
    Count(VerbsCount::kCopiedBytes, encoder_.TakeCopied() + decoder_.TakeCopied());
  }
  for (std::size_t written = 0, lent = 0; started();) {
    for (; !waiting_.empty() && lent < kWriteBytesPerTurn && MayEncode(); waiting_.pop_front()) {
      const std::size_t size = *EncodedSize(waiting_.front());
      waiting_bytes_ -= size;
      if (shared_ != nullptr) lent += size;
      Encode(std::move(waiting_.front()), size);
    }
    SendQueue& queue = handshake_output_.empty() && open() ? frames_ : handshake_output_;
    if (queue.empty()) return lent >= kWriteBytesPerTurn;
    if (written >= kWriteBytesPerTurn) return true;
    const std::size_t size = stream_->Write(queue);
    if (size == 0) break;
    queue.Consume(size);
    written += size;
  }
  return false;
}

Result<std::optional<Frame>> Connection::Receive(std::size_t& bytes_left) {
  // Over shared memory, a few bytes that are read already may stand for many large payloads.
  if (shared_ != nullptr && bytes_left == 0) return std::nullopt;
  for (;;) {
    Result<std::optional<Frame>> frame = decoder_.Next();
    if (shared_ != nullptr && frame.ok() && frame->has_value()) {
      bytes_left -= std::min(bytes_left, (*frame)->payload.size());
    }
    if (!frame.ok() || frame->has_value() || bytes_left == 0) return frame;
    const std::span<std::byte> space = decoder_.Space();
    const Result<std::size_t> size = stream_->Read(space.first(std::min(space.size(), bytes_left)));
    if (!size.ok()) return size.status();
    if (*size == 0) {
      decoder_.Trim();
      const Bytes bulk = stream_->TakeFrame();
      if (bulk.empty()) return std::nullopt;
      bytes_left -= std::min(bytes_left, bulk.size());
      return decoder_.DecodeInPlace(bulk);
    }
    decoder_.Commit(*size);
    bytes_left -= *size;
  }
}

bool Connection::Linger(std::size_t& bytes_left) {
  if (handshake_output_.empty() && backlog() == 0) stream_->Shutdown();
  std::array<std::byte, 16 * kKiB> discarded;
  while (bytes_left > 0) {
    const Result<std::size_t> size = stream_->Read(discarded);
    if (!size.ok()) return true;
    const std::size_t dropped = *size == 0 && open() ? stream_->TakeFrame().size() : *size;
    if (dropped == 0) break;
    bytes_left -= std::min(bytes_left, dropped);
  }
  return false;
}

}  // namespace cr::transport
