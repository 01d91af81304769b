// The frame decoder. Checksums would stop random bytes at the first prefix, so the input describes
// a stream: good frames, prefixes that check but lie, and raw bytes, cut at any places.
#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "tests/fuzz/choices.h"
#include "transport/stream/frame_codec.h"

namespace cr::transport {
namespace {

using testing::Choices;

struct Sample {
  std::string bytes;
  std::vector<OutFrame> frames;  // Those before the first piece that is not a good frame.
  bool all_good = true;
};

std::string Filled(Choices& input) {
  const std::size_t most = std::size_t{1} << input.Between(0, 18);
  std::string text(input.Between(0, most), '\0');
  for (std::size_t at = 0; at < text.size(); at += 61) text[at] = static_cast<char>(at + most);
  return text;
}

void AddPiece(Choices& input, Sample& sample) {
  const std::size_t kind = input.Between(0, 7);
  if (kind == 7) {
    sample.bytes += input.Text();
    sample.all_good = false;
  } else if (kind == 6) {
    auto prefix = input.Any<FramePrefix>();
    prefix.prefix_checksum = prefix.Checksum();
    sample.bytes.append(reinterpret_cast<const char*>(&prefix), sizeof(prefix));
    sample.all_good = false;
  } else {
    const OutFrame frame{FrameType{input.Any<std::uint16_t>()},
                         MapVersion{sample.frames.size()},
                         Filled(input),
                         {Bytes::Copy(Filled(input))}};
    SendQueue queue;
    CR_CHECK(FrameEncoder().Encode(frame, queue).ok());
    for (const Bytes& piece : queue.pieces()) sample.bytes += piece.text();
    if (sample.all_good) sample.frames.push_back(frame);
  }
}

void Fuzz(Choices input) {
  Sample sample;
  for (std::size_t pieces = input.Between(1, 8); pieces > 0; --pieces) {
    AddPiece(input, sample);
  }
  FrameDecoder decoder;
  std::vector<Frame> frames;  // Kept, so that memory which is used again too soon shows.
  Result<std::optional<Frame>> next = std::nullopt;
  for (std::size_t at = 0; at < sample.bytes.size() && next.ok();) {
    const std::span<std::byte> space = decoder.Space();
    CR_CHECK(!space.empty() && space.size() <= std::max(FrameDecoder::kBufferBytes, 4 * at));
    const std::size_t most = std::min(space.size(), sample.bytes.size() - at);
    const std::size_t size = most - input.Between(0, most - 1);
    std::memcpy(space.data(), sample.bytes.data() + at, size);
    at += size;
    decoder.Commit(size);
    while ((next = decoder.Next()).ok() && next->has_value()) frames.push_back(**next);
    if (input.Yes()) decoder.Trim();
  }
  CR_CHECK(frames.size() >= sample.frames.size());
  CR_CHECK(!sample.all_good || (next.ok() && frames.size() == sample.frames.size()));
  for (std::size_t i = 0; i < sample.frames.size(); ++i) {
    const OutFrame& sent = sample.frames[i];
    CR_CHECK(frames[i].type == sent.type && frames[i].map_version == sent.map_version);
    CR_CHECK(frames[i].header.text() == sent.header);
    CR_CHECK(frames[i].payload.text() == sent.payload[0].text());
  }
  // As verbs brings a frame in.
  const Result<Frame> whole = FrameDecoder().DecodeInPlace(Bytes::Copy(sample.bytes));
  CR_CHECK(!sample.all_good || whole.ok() == (sample.frames.size() == 1));
}

}  // namespace
}  // namespace cr::transport

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  cr::transport::Fuzz({bytes, size});
  return 0;
}
