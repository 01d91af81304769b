#pragma once

#include <iconv.h>

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Turns bytes into text, with iconv. An encoding is stated or is UTF-8; it is never guessed.
namespace cr::learn {

// Converts one stream to UTF-8. Not thread-safe.
class Utf8Converter {
 public:
  // Throws InvalidArgument if iconv does not know the encoding.
  explicit Utf8Converter(const std::string& encoding);
  ~Utf8Converter() { iconv_close(descriptor_); }
  Utf8Converter(const Utf8Converter&) = delete;
  Utf8Converter& operator=(const Utf8Converter&) = delete;

  // UTF-8 never holds this byte. It takes the place of invalid input, which is therefore an error
  // only if a parser goes on to use that text.
  static constexpr char kInvalid = '\xFF';

  // Appends to `out`, and returns how many bytes were consumed. An incomplete last character is
  // left for the next call, unless `last` says that the stream ends here.
  std::size_t Convert(std::string_view bytes, bool last, std::string& out);
  // The size of a code unit: 2 for UTF-16, 4 for UTF-32, and otherwise 1.
  std::size_t unit_bytes() const { return unit_bytes_; }

 private:
  std::vector<char> buffer_;
  iconv_t descriptor_;
  std::size_t unit_bytes_ = 1;
};

// The encoding of one input. It is immutable, so threads may share it.
//
// Input in UTF-8, or in a one-byte extension of ASCII, is parsed as it is stored, and only the
// cells that are used as text go through ToText. The keys of stored models depend on that order: a
// Criteo id is hashed as stored, and "£5" in Windows-1252 is a category and not the number 5. Any
// other input is converted to UTF-8 before it is cut into lines.
class Encoding {
 public:
  // UTF-8, by default.
  Encoding() = default;
  // A byte-order mark at the start of `head` outranks `flag`, which is the value of --encoding or
  // empty. Throws InvalidArgument if iconv does not know the encoding.
  explicit Encoding(const std::string& flag, std::string_view head = {});

  const std::string& name() const { return name_; }
  // False if UTF-8 is only the default.
  bool stated() const { return origin_ != Origin::kDefault; }
  // True if lines and delimiters cannot be found in the stored bytes, as in UTF-16 or Shift JIS.
  bool converts_stream() const { return converts_stream_; }

  // Returns a cell of a LineReader's record as UTF-8 with composed accents (NFC), perhaps in
  // `storage`; or nothing if the cell has invalid bytes.
  std::optional<std::string_view> ToText(std::string_view cell, std::string& storage) const;
  // The rest of a message that starts with a cell that ToText refused. It gives the remedy.
  std::string InvalidTextProblem() const;

 private:
  enum class Origin { kDefault, kFlag, kMark };
  using ByteTable = std::array<std::string, 256>;

  // Returns null unless the encoding is a one-byte extension of ASCII.
  static std::shared_ptr<const ByteTable> Tabulate(Utf8Converter& converter, std::string_view name);

  std::string name_ = "UTF-8";
  Origin origin_ = Origin::kDefault;
  bool converts_stream_ = false;
  std::shared_ptr<const ByteTable> byte_table_;  // Holds what iconv makes of each byte.
};

}  // namespace cr::learn
