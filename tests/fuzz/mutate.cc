#include "tests/fuzz/mutate.h"

#include <bit>
#include <cctype>
#include <limits>
#include <optional>
#include <string_view>

namespace cr::testing {
namespace {

enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  std::uint64_t number = 0;
  std::uint64_t type = kVarint;
  std::uint64_t value = 0;
  std::string bytes;  // If it is delimited.
};

// Near the old value, or near a limit.
std::uint64_t OddNumber(std::uint64_t old, Choices& input) {
  switch (input.Below(8)) {
    case 0:
      return old + input.Between(1, 3);
    case 1:
      return old - input.Between(1, 3);
    case 2:
    case 3:
      return input.Below(10);
    case 4:
      return old ^ std::uint64_t{1} << input.Below(64);
    case 5: {
      const std::uint64_t power = std::uint64_t{1} << input.Below(64);
      return power - input.Below(2);
    }
    case 6: {
      const auto limit = input.Pick<std::uint64_t>({INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX});
      return limit + 1 - input.Below(3);
    }
    default:
      return input.Any<std::uint64_t>();
  }
}

template <typename Float>
Float OddFloat(Choices& input) {
  using Limits = std::numeric_limits<Float>;
  return input.Pick<Float>(
      {Limits::quiet_NaN(), Limits::infinity(), Limits::max(), Limits::denorm_min(), 3e38F, -1});
}

bool TakeVarint(std::string_view& rest, std::uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(rest[0]);
    rest.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

void PutVarint(std::uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

// The lite runtime has no reflection, so whatever parses as a message is taken for one.
std::optional<std::vector<Field>> Parse(std::string_view rest) {
  std::vector<Field> fields;
  while (!rest.empty()) {
    std::uint64_t tag = 0;
    if (!TakeVarint(rest, tag) || tag < 8) return std::nullopt;
    Field& field = fields.emplace_back(Field{tag >> 3, tag & 7});
    if (field.type == kVarint || field.type == kDelimited) {
      if (!TakeVarint(rest, field.value)) return std::nullopt;
      if (field.type == kVarint) continue;
      if (field.value > rest.size()) return std::nullopt;
      field.bytes = rest.substr(0, field.value);
      rest.remove_prefix(field.value);
    } else {
      const std::size_t size = field.type == kFixed64 ? 8 : 4;
      if ((field.type != kFixed64 && field.type != kFixed32) || size > rest.size()) {
        return std::nullopt;
      }
      std::memcpy(&field.value, rest.data(), size);
      rest.remove_prefix(size);
    }
  }
  return fields;
}

std::string Serialize(const std::vector<Field>& fields) {
  std::string out;
  for (const Field& field : fields) {
    PutVarint(field.number << 3 | field.type, out);
    if (field.type == kVarint) {
      PutVarint(field.value, out);
    } else if (field.type == kDelimited) {
      PutVarint(field.bytes.size(), out);
      out += field.bytes;
    } else {
      out.append(reinterpret_cast<const char*>(&field.value), field.type == kFixed64 ? 8 : 4);
    }
  }
  return out;
}

// Text, or a packed list of numbers.
void MutateString(std::string& bytes, Choices& input) {
  const std::size_t at = input.Below(bytes.size() + 1);
  std::string number;
  PutVarint(OddNumber(at < bytes.size() ? static_cast<std::uint8_t>(bytes[at]) : 0, input), number);
  bytes.replace(at, input.Below(2), number, 0, input.OneIn(4) ? 0 : number.size());
}

template <typename Word>
void SetWord(std::string& bytes, Choices& input) {
  const std::size_t words = bytes.size() / sizeof(Word);
  if (words == 0) return;
  // Counts and sizes come first.
  const std::size_t reach = std::min(words, input.Pick<std::size_t>({8, 32, SIZE_MAX}));
  char* const place = bytes.data() + input.Below(reach) * sizeof(Word);
  Word word;
  std::memcpy(&word, place, sizeof(word));
  if (input.OneIn(4)) {
    std::memcpy(&word, bytes.data() + input.Below(words) * sizeof(Word), sizeof(word));
  } else if (sizeof(Word) == sizeof(float) && input.OneIn(4)) {
    word = std::bit_cast<std::uint32_t>(OddFloat<float>(input));
  } else {
    word = static_cast<Word>(OddNumber(word, input));
  }
  std::memcpy(place, &word, sizeof(word));
}

bool InWord(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '.'; }

}  // namespace

void MutateMessage(std::string& message, Choices& input) {
  std::optional<std::vector<Field>> parsed = Parse(message);
  if (!parsed) return MutateString(message, input);
  std::vector<Field>& fields = *parsed;
  const std::size_t how = input.Below(16);
  const auto nested = [](const Field& field) { return field.type == kDelimited; };
  const bool outer = std::any_of(fields.begin(), fields.end(), nested);
  if (fields.empty() || how == 0 || (how > 12 && !outer)) {
    // A field that is zero is not sent, so this is how to change one.
    Field& added = fields.emplace_back(Field{input.Between(1, input.Yes() ? 8 : 20)});
    added.type = input.Pick<WireType>({kVarint, kVarint, kVarint, kFixed64, kDelimited});
    added.value = OddNumber(0, input);
    message = Serialize(fields);
    return;
  }
  auto field = fields.begin() + static_cast<std::ptrdiff_t>(input.Below(fields.size()));
  while (how > 7 && outer && !nested(*field)) {
    if (++field == fields.end()) field = fields.begin();
  }
  if (how == 1) {
    fields.erase(field);
  } else if (how == 2) {
    Field copy = *field;
    if (nested(copy) && input.Yes()) MutateMessage(copy.bytes, input);
    fields.push_back(std::move(copy));
  } else if (how == 3) {
    field->number = input.Between(1, 20);
  } else if (nested(*field)) {
    MutateMessage(field->bytes, input);
  } else if (field->type == kFixed64 && input.Yes()) {
    field->value = std::bit_cast<std::uint64_t>(OddFloat<double>(input));
  } else {
    field->value = OddNumber(field->value, input);
  }
  message = Serialize(fields);
}

void MutateWords(std::string& bytes, Choices& input) {
  const std::size_t how = input.Below(12);
  if (how < 4) return SetWord<std::uint32_t>(bytes, input);
  if (how < 8) return SetWord<std::uint64_t>(bytes, input);
  if (how < 9) return SetWord<std::uint8_t>(bytes, input);
  const std::size_t at = 8 * input.Below(bytes.size() / 8 + 1);
  const std::size_t size = input.OneIn(8) ? input.Below(8) : 8 * input.Between(1, 8);
  if (how == 9) bytes.erase(at, size);
  if (how == 10) bytes.insert(at, bytes.substr(at, size));
  if (how == 11) bytes.resize(at + size);
}

void MutateText(std::string& text, Choices& input) {
  static const std::vector<std::string> words{
      ",",    ";",    "|",   "\t",    " ",       "\n",      "\r\n",      "\r",           "\"",
      "\\\"", "#",    " #",  ":",     "[",       "]",       "[]",        "{}",           "null",
      "-",    "+",    ".",   "1,000", "1,5",     "1e999",   "-1",        "0.5",          "nan",
      "inf",  "key",  "id",  "# end", "deleted", "weights", "keys",      "F16",          "BF16",
      "F64",  "I32",  "U32", "I64",   "adam",    "normal",  "Unnamed: ", "\xEF\xBB\xBF", "\xC2\xA0",
      "\xFF", "1.0e2"};
  std::size_t begin = input.Below(text.size() + 1);
  std::size_t end = begin;
  if (!input.OneIn(4)) {
    while (begin > 0 && InWord(text[begin - 1])) --begin;
    while (end < text.size() && InWord(text[end])) ++end;
  }
  const std::size_t how = input.Below(8);
  if (how < 3) text.replace(begin, end - begin, input.Among(words));
  if (how == 3 || how == 4) text.replace(begin, end - begin, std::to_string(OddNumber(2, input)));
  if (how == 5) text.erase(begin, input.OneIn(8) ? text.size() : input.Between(1, 32));
  if (how == 6) text.insert(begin, text.substr(begin, input.Between(1, 128)));
  if (how == 7) text.replace(begin, end - begin, input.Text());
}

}  // namespace cr::testing
