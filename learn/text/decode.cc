#include "learn/text/decode.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <array>
#include <new>
#include <string_view>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/text/parquet.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;
using namespace std::string_view_literals;

constexpr std::size_t kReadBytes = std::size_t{64} << 10;
constexpr std::size_t kMagicBytes = 4;
constexpr std::size_t kSniffBytes = 1024;

// A source that can be looked into before it is read.
class Buffered final : public Source {
 public:
  explicit Buffered(std::unique_ptr<Source> source) : source_(std::move(source)) {}

  // The unread bytes: at least `least` of them, unless the end comes first.
  std::string_view Peek(std::size_t least) {
    while (end_ - begin_ < least && !ended_) {
      std::copy(bytes_.data() + begin_, bytes_.data() + end_, bytes_.data());
      end_ -= std::exchange(begin_, 0);
      const std::size_t size = source_->Read(std::span(bytes_).subspan(end_));
      end_ += size;
      ended_ = size == 0;
    }
    return {bytes_.data() + begin_, end_ - begin_};
  }
  void Skip(std::size_t size) { begin_ += size; }

  std::size_t Read(std::span<char> out) override {
    if (begin_ == end_) return ended_ ? 0 : source_->Read(out);
    const std::size_t size = Peek(0).copy(out.data(), out.size());
    Skip(size);
    return size;
  }

 private:
  std::unique_ptr<Source> source_;
  std::array<char, kReadBytes> bytes_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  bool ended_ = false;
};

InvalidArgument CutOff(const std::string& name, std::string_view kind) {
  InvalidArgument error(
      fmt::format("{} is cut off: its {} data ends too early; copy it again", name, kind));
  return error;
}

class GzipSource final : public Source {
 public:
  GzipSource(std::unique_ptr<Buffered> in, std::string name)
      : in_(std::move(in)), name_(std::move(name)) {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  ~GzipSource() override { inflateEnd(&stream_); }
  GzipSource(const GzipSource&) = delete;
  GzipSource& operator=(const GzipSource&) = delete;

  std::size_t Read(std::span<char> out) override {
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    // The first round waits for nothing, as zlib may hold output back from the last call.
    for (std::size_t least = 0; stream_.avail_out == out.size(); least = 1) {
      const std::string_view in = in_->Peek(least);
      if (in.size() < least) {
        if (in_member_) throw CutOff(name_, "gzip");
        return 0;
      }
      if (!in_member_ && (in.empty() || in.front() == '\0')) {
        // Some writers pad with zeros.
        in_->Skip(std::min(in.find_first_not_of('\0'), in.size()));
        continue;
      }
      Inflate(in);
    }
    return out.size() - stream_.avail_out;
  }

 private:
  void Inflate(std::string_view in) {
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    const int result = inflate(&stream_, Z_SYNC_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      throw InvalidArgument(fmt::format("{} is damaged: gzip says \"{}\"", name_,
                                        stream_.msg != nullptr ? stream_.msg : zError(result)));
    }
    in_->Skip(in.size() - stream_.avail_in);
    in_member_ = result != Z_STREAM_END;
    if (!in_member_) inflateReset(&stream_);
  }

  std::unique_ptr<Buffered> in_;
  std::string name_;
  z_stream stream_ = {};
  bool in_member_ = true;
};

class ZstdSource final : public Source {
 public:
  ZstdSource(std::unique_ptr<Buffered> in, std::string name)
      : in_(std::move(in)), name_(std::move(name)) {
    if (!context_) throw std::bad_alloc();
  }

  std::size_t Read(std::span<char> out) override {
    ZSTD_outBuffer output = {out.data(), out.size(), 0};
    for (std::size_t least = in_frame_ ? 0 : 1; output.pos == 0; least = 1) {
      const std::string_view in = in_->Peek(least);
      if (in.size() < least) {
        if (in_frame_) throw CutOff(name_, "zstd");
        return 0;
      }
      ZSTD_inBuffer input = {in.data(), in.size(), 0};
      const std::size_t result = ZSTD_decompressStream(context_.get(), &output, &input);
      if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge) {
        throw InvalidArgument(
            name_ + " needs a zstd window over 128 MiB; pipe it through zstd -dc --long=31");
      }
      if (ZSTD_isError(result) != 0) {
        throw InvalidArgument(
            fmt::format("{} is damaged: zstd says \"{}\"", name_, ZSTD_getErrorName(result)));
      }
      in_->Skip(input.pos);
      in_frame_ = result != 0;
    }
    return output.pos;
  }

 private:
  std::unique_ptr<Buffered> in_;
  std::string name_;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool in_frame_ = true;
};

class ConvertingSource final : public Source {
 public:
  ConvertingSource(std::unique_ptr<Buffered> in, std::string name, const std::string& encoding)
      : in_(std::move(in)), name_(std::move(name)), encoding_(encoding), converter_(encoding) {}

  std::size_t Read(std::span<char> out) override {
    while (begin_ == text_.size() && !ended_) ConvertMore();
    const std::size_t size = text_.copy(out.data(), out.size(), begin_);
    begin_ += size;
    return size;
  }

 private:
  void ConvertMore() {
    const std::string_view in = in_->Peek(incomplete_bytes_ + 1);
    ended_ = in.size() == incomplete_bytes_;
    if (ended_ && !in.empty() && converter_.unit_bytes() > 1) {
      throw CutOff(name_, Printable(encoding_));
    }
    text_.clear();
    begin_ = 0;
    const std::size_t consumed = converter_.Convert(in, ended_, text_);
    in_->Skip(consumed);
    incomplete_bytes_ = in.size() - consumed;
  }

  std::unique_ptr<Buffered> in_;
  std::string name_;
  std::string encoding_;
  Utf8Converter converter_;
  std::size_t incomplete_bytes_ = 0;  // The last read ended with this much of a character.
  bool ended_ = false;
  std::string text_;
  std::size_t begin_ = 0;
};

bool IsGzip(std::string_view head) { return head.starts_with("\x1F\x8B"); }

bool IsZstd(std::string_view head) {
  // The second is a skippable frame, with which pzstd starts.
  return head.starts_with("\x28\xB5\x2F\xFD") ||
         (head.size() >= 4 && (head[0] & 0xF0) == 0x50 && head.substr(1, 3) == "\x2A\x4D\x18");
}

void RefuseBinary(std::string_view head, const std::string& name) {
  struct Kind {
    std::size_t offset;
    std::string_view magic, advice;
  };
  constexpr std::array<Kind, 6> kKinds = {{
      {0, "PK\3\4", "a zip archive or a spreadsheet; unpack it, or save it as CSV"},
      {0, "\xD0\xCF\x11\xE0", "a spreadsheet; save it as CSV"},
      {4, "1AY&SY", "bzip2; pipe it through bzip2 -dc"},
      {0, "\xFD\x37zXZ", "xz; pipe it through xz -dc"},
      {0, "\x04\x22\x4D\x18", "LZ4; pipe it through lz4 -dc"},
      {257, "ustar\0"sv, "a tar archive; unpack it"},
  }};
  for (const Kind& kind : kKinds) {
    if (head.size() > kind.offset && head.substr(kind.offset).starts_with(kind.magic)) {
      throw InvalidArgument(fmt::format("{} is a binary file: {}", name, kind.advice));
    }
  }
}

// A stray control character is a bad row, not a binary file. Random bytes are a tenth controls.
void RefuseControlCharacters(std::string_view head, const std::string& name) {
  head = head.substr(0, kSniffBytes);
  const auto controls = std::count_if(head.begin(), head.end(), [](unsigned char c) {
    return c < '\t' || (c > '\r' && c < ' ' && c != '\x1B');
  });
  if (controls > 1 && static_cast<std::size_t>(controls) * 20 > head.size()) {
    throw InvalidArgument(name +
                          " is a binary file, not text, gzip or zstd; for UTF-16 with no "
                          "byte-order mark, give --encoding UTF-16LE or UTF-16BE");
  }
}

}  // namespace

bool IsPlain(std::string_view head, const std::string& encoding) {
  return !IsGzip(head) && !IsZstd(head) && !IsParquet(head) &&
         !Encoding(encoding, head).converts_stream();
}

Decoded Decode(std::unique_ptr<Source> stored, const std::string& name,
               const std::string& encoding) {
  Source* const file = stored.get();
  auto in = std::make_unique<Buffered>(std::move(stored));
  const Source* const uncompressed = in.get();
  if (const std::string_view head = in->Peek(kMagicBytes); IsGzip(head)) {
    in = std::make_unique<Buffered>(std::make_unique<GzipSource>(std::move(in), name));
  } else if (IsZstd(head)) {
    in = std::make_unique<Buffered>(std::make_unique<ZstdSource>(std::move(in), name));
  }
  if (in->Peek(kMagicBytes).starts_with("PAR1") && IsParquet(in->Peek(kMagicBytes + 1))) {
    Source* const whole = in.get() == uncompressed ? file : nullptr;
    return {ReadParquet(std::move(in), whole, name), Encoding()};
  }
  const std::string_view head = in->Peek(kMagicBytes);
  RefuseBinary(head, name);
  Encoding chosen(encoding, head);
  if (chosen.converts_stream()) {
    in = std::make_unique<Buffered>(
        std::make_unique<ConvertingSource>(std::move(in), name, chosen.name()));
  }
  RefuseControlCharacters(in->Peek(1), name);
  return {std::move(in), std::move(chosen)};
}

}  // namespace cr::learn
