#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "core/base/network.h"
#include "transport/stream/frame_codec.h"
#include "transport/stream/handshake.h"
#include "transport/stream/stream.h"

namespace cr::transport {

// Runs a handshake and then carries frames, over any Stream. Its errors are those of the stream,
// and do not name the peer.
class Connection {
 public:
  explicit Connection(std::string peer) : peer_(std::move(peer)) {}

  // Starts over on a new stream. Frames are queued until a handshake passes, so none is lost or
  // repeated.
  void Start(std::unique_ptr<Stream> stream, Handshake handshake);
  // Advances the handshake as far as the input allows. Fails if the stream breaks. A refusal,
  // including one by the stream itself, shows in handshake().
  Status AdvanceHandshake();

  // Replaces the stream, straight after a handshake that has agreed on shared memory.
  void MoveTo(std::unique_ptr<Stream> stream);

  Status Send(OutFrame frame);
  // Writes one turn's share of the queued bytes. Returns true if more could be written at once.
  bool Flush();
  // Returns the next frame, unless nothing more has arrived or `bytes_left` bytes have been read.
  // The connection must be open.
  Result<std::optional<Frame>> Receive(std::size_t& bytes_left);
  // Shuts the stream down once all is written, and discards up to `bytes_left` bytes of input.
  // Closing with unread input would reset the connection, and destroy output that is still in
  // flight. Returns true once the peer has closed too.
  bool Linger(std::size_t& bytes_left);
  // Whether nothing would be lost by cutting the connection off.
  bool Delivered() { return handshake_output_.empty() && backlog() == 0 && stream_->Delivered(); }

  // Holds `token` for as long as the connection lasts, which counts it against a ConnectionQuota.
  void HoldQuota(std::shared_ptr<const void> token) { quota_token_ = std::move(token); }

  bool started() const { return stream_ != nullptr; }
  bool open() const { return started() && handshake_->passed(); }
  Handshake& handshake() { return *handshake_; }
  bool peer_read_only() const { return !handshake_->connecting() && handshake_->read_only(); }
  Stream& stream() const { return *stream_; }
  // Returns null unless the connection is open, and goes through shared memory.
  SharedPayloads* shared_payloads() const { return shared_; }
  std::size_t backlog() const { return frames_.size() + waiting_bytes_; }
  const std::string& peer() const { return peer_; }

 private:
  void SetUpCodec();
  bool MayEncode();
  void Encode(OutFrame frame, std::size_t size);

  std::string peer_;
  std::shared_ptr<const void> quota_token_;
  std::unique_ptr<Stream> stream_;
  SharedPayloads* shared_ = nullptr;  // Part of stream_.
  std::optional<Handshake> handshake_;
  SendQueue handshake_output_;
  SendQueue frames_;
  // A frame behind a long queue is encoded only just before it is sent, so that computing its
  // checksum brings it into the cache for the send. Frames also wait here for the handshake, which
  // decides how they are encoded.
  std::deque<OutFrame> waiting_;
  std::size_t waiting_bytes_ = 0;
  FrameEncoder encoder_;
  FrameDecoder decoder_;
};

}  // namespace cr::transport
