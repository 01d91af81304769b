#include "learn/text/encoding.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kBufferBytes = std::size_t{64} << 10;
constexpr std::size_t kUnitBytesMax = 4;

// UTF-32LE comes before UTF-16LE, whose mark is a prefix of its own.
constexpr auto kByteOrderMarks = std::to_array<std::pair<std::string_view, std::string_view>>({
    {kByteOrderMark, "UTF-8"},
    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
    {"\xFF\xFE", "UTF-16LE"},
    {"\xFE\xFF", "UTF-16BE"},
});

// UTF-8 has several names, and is the only encoding that the conversion leaves unchanged.
bool ReadsUtf8(Utf8Converter& converter) {
  constexpr std::string_view kSample = "aé€😀";
  std::string text;
  converter.Convert(kSample, /*last=*/true, text);
  return text == kSample;
}

}  // namespace

Utf8Converter::Utf8Converter(const std::string& encoding)
    : buffer_(kBufferBytes), descriptor_(iconv_open("UTF-8", encoding.c_str())) {
  if (reinterpret_cast<std::intptr_t>(descriptor_) == -1) {
    throw chainring::InvalidArgument(
        fmt::format("there is no encoding {}; `iconv -l` lists the names, such as windows-1252",
                    Quoted(encoding)));
  }
  // A code unit is the shortest run of zeros that makes a character.
  std::string ignored;
  while (unit_bytes_ < kUnitBytesMax &&
         Convert(std::string(unit_bytes_, '\0'), /*last=*/false, ignored) == 0) {
    unit_bytes_ *= 2;
  }
  Convert({}, /*last=*/true, ignored);
}

std::size_t Utf8Converter::Convert(std::string_view bytes, bool last, std::string& out) {
  // Returns 0 or an errno.
  const auto run = [&](char** in, std::size_t* in_left) {
    char* end = buffer_.data();
    std::size_t capacity = buffer_.size();
    const int error = iconv(descriptor_, in, in_left, &end, &capacity) == SIZE_MAX ? errno : 0;
    out.append(buffer_.data(), end);
    return error;
  };
  char* in = const_cast<char*>(bytes.data());  // iconv does not write to its input.
  std::size_t left = bytes.size();
  while (left > 0) {
    const int error = run(&in, &left);
    if (error == 0 || error == E2BIG) continue;
    if (error == EINVAL && !last) break;
    out += kInvalid;
    const std::size_t skipped = std::min(unit_bytes_, left);
    in += skipped;
    left -= skipped;
  }
  // Some encodings hold a letter back in case an accent follows. This call releases the letter.
  if (last) run(nullptr, nullptr);
  return bytes.size() - left;
}

Encoding::Encoding(const std::string& flag, std::string_view head) {
  const auto marked = std::find_if(kByteOrderMarks.begin(), kByteOrderMarks.end(),
                                   [&](const auto& mark) { return head.starts_with(mark.first); });
  if (marked != kByteOrderMarks.end()) {
    name_ = marked->second;
    origin_ = Origin::kMark;
  } else if (!flag.empty()) {
    name_ = flag;
    origin_ = Origin::kFlag;
  } else {
    return;
  }
  Utf8Converter converter(name_);
  if (ReadsUtf8(converter)) return;
  byte_table_ = Tabulate(converter, name_);
  converts_stream_ = byte_table_ == nullptr;
}

std::shared_ptr<const Encoding::ByteTable> Encoding::Tabulate(Utf8Converter& converter,
                                                              std::string_view name) {
  auto table = std::make_shared<ByteTable>();
  for (std::size_t byte = 0; byte < table->size(); ++byte) {
    const std::string stored(1, static_cast<char>(byte));
    std::string& text = (*table)[byte];
    if (converter.Convert(stored, /*last=*/false, text) == 0) return nullptr;
    converter.Convert({}, /*last=*/true, text);
    if (byte < 0x80 && text != stored) return nullptr;
  }
  // Windows reads the five unassigned bytes of its code page as the control characters of the same
  // numbers, and stored models hash them so. The C library's iconv refuses them.
  if (const std::string folded = FoldCase(name); folded == "windows-1252" || folded == "cp1252") {
    for (const unsigned char byte : "\x81\x8D\x8F\x90\x9D"sv) {
      (*table)[byte] = {'\xC2', static_cast<char>(byte)};
    }
  }
  return table;
}

std::optional<std::string_view> Encoding::ToText(std::string_view cell,
                                                 std::string& storage) const {
  if (IsAscii(cell)) return cell;
  if (!byte_table_) return Composed(cell, storage);
  storage.clear();
  for (const unsigned char byte : cell) storage += (*byte_table_)[byte];
  return Composed(storage, storage);
}

std::string Encoding::InvalidTextProblem() const {
  if (origin_ == Origin::kDefault) {
    return "is not valid UTF-8; name the input's encoding, as in --encoding windows-1252";
  }
  return fmt::format("is not valid {}, which {}", Printable(name_),
                     origin_ == Origin::kFlag ? "--encoding names"
                                              : "the byte-order mark names and --encoding cannot "
                                                "override; remove the mark if it is wrong");
}

}  // namespace cr::learn
