#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/base/limits.h"
#include "transport/loop.h"
#include "transport/stream/verbs_counts.h"

namespace cr::transport {

template <typename T>
T Must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

MATCHER_P2(Fails, code, text, "") {
  return arg.code() == code && absl::string_view::npos != arg.message().find(text) &&
         absl::string_view::npos == arg.message().find('\n');
}

// `size` bytes in which no long run repeats, and which differ from seed to seed.
inline Bytes Pattern(std::size_t size, std::uint64_t seed) {
  constexpr std::size_t kPeriod = 65521;
  static const std::string noise = [] {
    std::string made(2 * kPeriod, '\0');
    std::uint64_t state = 1;
    for (char& c : made) c = static_cast<char>((state = state * 6364136223846793005 + 1) >> 56);
    return made;
  }();
  const Buffer buffer(size);
  for (std::size_t at = 0; at < size; at += kPeriod) {
    std::memcpy(buffer.data() + at, noise.data() + (seed * 131 + at / 7) % kPeriod,
                std::min(kPeriod, size - at));
  }
  return buffer.Share();
}

// A frame that IsNumbered recognises.
inline OutFrame Numbered(std::uint64_t number, std::size_t header_size = 5,
                         std::size_t payload_size = 0) {
  return {FrameType::kPush,
          MapVersion{number},
          std::string(Pattern(header_size, number).text()),
          {Pattern(payload_size, number + 1)}};
}

inline bool IsNumbered(const Frame& frame, std::uint64_t number, std::size_t header_size = 5,
                       std::size_t payload_size = 0) {
  return frame.type == FrameType::kPush && frame.map_version == MapVersion{number} &&
         frame.header.text() == Pattern(header_size, number).text() &&
         frame.payload.text() == Pattern(payload_size, number + 1).text() &&
         reinterpret_cast<std::uintptr_t>(frame.payload.data()) % kAlignment == 0;
}

inline Options Insecure(Kind kind) { return {.kind = kind, .insecure = true}; }

// A Loop with a Node that records what it hears.
struct Host final : Node {
  explicit Host(const Options& options) : loop(Must(Loop::Create(options))) { loop->Attach(this); }

  Endpoint Listen(const std::string& address) {
    listener = Must(Listener::Create(address, {loop.get()}));
    return {listener->address(), 0, listener->verbs()};
  }

  void OnAccepted(ConnectionId connection) override { accepted.push_back(connection); }
  void OnFrame(ConnectionId connection, Frame frame) override {
    EXPECT_FALSE(closed.contains(connection));
    frames.push_back(std::move(frame));
    if (on_frame) on_frame(connection, frames.back());
  }
  void OnClosed(ConnectionId connection, const Status& reason) override {
    EXPECT_TRUE(closed.emplace(connection, reason).second);
  }
  void OnTick(Duration elapsed) override { ticks.push_back(elapsed); }
  void OnTurnEnd() override {
    if (on_turn_end) on_turn_end();
  }

  void EchoFrames() {
    on_frame = [this](ConnectionId connection, const Frame& frame) {
      loop->Send(connection, {frame.type, frame.map_version, std::string(frame.header.text()),
                              std::vector{frame.payload}});
    };
  }

  std::unique_ptr<Loop> loop;
  std::unique_ptr<Listener> listener;
  std::function<void(ConnectionId, const Frame&)> on_frame;
  std::function<void()> on_turn_end;
  std::vector<ConnectionId> accepted;
  std::vector<Frame> frames;
  std::map<ConnectionId, Status> closed;
  std::vector<Duration> ticks;
};

// Gives the hosts turns until `done`. Throws, and so ends the test, if that never comes.
inline void RunUntil(const std::vector<Host*>& hosts, const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(90);
  for (int round = 0; !done(); ++round) {
    if (std::chrono::steady_clock::now() > deadline) {
      std::string closed;
      for (const Host* host : hosts) {
        for (const auto& [id, reason] : host->closed) closed += "\n" + reason.ToString();
      }
      throw std::runtime_error("the condition never came true" + closed);
    }
    for (Host* host : hosts) host->loop->RunOnce(Duration(round % 16 == 15 ? 1 : 0));
  }
}

// Why a connection from `client` to `endpoint` ends.
inline Status FailureOf(Host& client, const Endpoint& endpoint, std::vector<Host*> others = {}) {
  const ConnectionId connection = client.loop->Connect(endpoint);
  client.loop->Send(connection, Numbered(0));
  EXPECT_FALSE(client.closed.contains(connection));
  others.push_back(&client);
  RunUntil(others, [&] { return client.closed.contains(connection); });
  return client.closed[connection];
}

// Connects, and waits until a frame has crossed.
inline ConnectionId Open(Host& client, Host& server, const Endpoint& endpoint) {
  const ConnectionId connection = client.loop->Connect(endpoint);
  client.loop->Send(connection, Numbered(0));
  const std::size_t before = server.frames.size();
  RunUntil({&client, &server}, [&] { return server.frames.size() > before; });
  server.frames.pop_back();
  return connection;
}

struct Tally {
  static Tally Now() {
    const auto of = [](VerbsCount what) { return verbs_counts[Raw(what)].load(); };
    return {of(VerbsCount::kSends), of(VerbsCount::kReads),     of(VerbsCount::kSignalled),
            of(VerbsCount::kPosts), of(VerbsCount::kReadBytes), of(VerbsCount::kCopiedBytes)};
  }
  Tally operator-(const Tally& other) const {
    return {sends - other.sends, reads - other.reads,           signalled - other.signalled,
            posts - other.posts, read_bytes - other.read_bytes, copied_bytes - other.copied_bytes};
  }

  std::uint64_t sends, reads, signalled, posts, read_bytes, copied_bytes;
};

// For SetUp: sets `host` to the address of an RDMA device, or else skips or fails the test.
inline void RequireDevice(std::string& host) {
  if (const char* address = std::getenv("RDMA_ADDR")) {
    host = address;
    return;
  }
  const char* required = std::getenv("CHAINRING_REQUIRE_VERBS");
  ASSERT_STRNE(required, "1") << "CHAINRING_REQUIRE_VERBS is set and RDMA_ADDR is not";
  GTEST_SKIP() << "not for this run: it needs RDMA_ADDR, or tools/soft-roce-run";
}

}  // namespace cr::transport
