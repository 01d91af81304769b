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

// A handshake and then frames, over either kind of Stream. Failures are in the stream's own words,
// without the peer's name.
class Connection {
 public:
  explicit Connection(std::string peer) : peer_(std::move(peer)) {}

  // Starts over on this stream. Frames wait for a handshake to pass, so none is lost or repeated.
  void Start(std::unique_ptr<Stream> stream, Handshake handshake);
  // Takes the handshake as far as it goes now. Fails if the stream breaks; a refusal, the stream's
  // own included, shows in handshake().
  Status Greet();

  Status Send(OutFrame frame);
  // Writes a turn's share of what may go. True if more could be written at once.
  bool Flush();
  // Once open. The next frame, unless nothing more has arrived or `budget` bytes have been read.
  Result<std::optional<Frame>> Receive(std::size_t& budget);
  // Ends the stream once all is written, and discards up to `budget` bytes of input: closing on
  // unread input resets the connection, which destroys what is still on its way. True once the
  // peer has closed too.
  bool Linger(std::size_t& budget);
  // Whether nothing would be lost by cutting the connection off.
  bool Delivered() { return greeting_.empty() && backlog() == 0 && stream_->Delivered(); }

  // Keeps `seat` for as long as the connection lasts.
  void Hold(std::shared_ptr<const void> seat) { seat_ = std::move(seat); }

  bool started() const { return stream_ != nullptr; }
  bool open() const { return started() && handshake_->passed(); }
  Handshake& handshake() { return *handshake_; }
  bool peer_read_only() const { return !handshake_->connecting() && handshake_->read_only(); }
  Stream& stream() const { return *stream_; }
  std::size_t backlog() const { return frames_.size() + waiting_bytes_; }
  const std::string& peer() const { return peer_; }

 private:
  std::string peer_;
  std::shared_ptr<const void> seat_;
  std::unique_ptr<Stream> stream_;
  std::optional<Handshake> handshake_;
  SendQueue greeting_;
  SendQueue frames_;
  // A frame behind a long queue is encoded when its turn comes, so that its checksum brings it into
  // the cache for its sending.
  std::deque<OutFrame> waiting_;
  std::size_t waiting_bytes_ = 0;
  FrameEncoder encoder_;
  FrameDecoder decoder_;
};

}  // namespace cr::transport
