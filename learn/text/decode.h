#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "learn/text/encoding.h"
#include "learn/text/source.h"

// Turns stored bytes into bytes that can be cut into lines.
namespace cr::learn {

struct Decoded {
  std::unique_ptr<Source> source;
  Encoding encoding;
};

// Undoes gzip, zstd and Parquet, which their first bytes identify, and converts the stream to UTF-8
// if its Encoding needs that. `encoding` is the value of --encoding, or empty. Decode and the later
// reads throw InvalidArgument, starting with `name`, for binary, damaged and cut-off input.
Decoded Decode(std::unique_ptr<Source> stored, const std::string& name,
               const std::string& encoding);
// Returns whether Decode leaves input that starts with `head` unchanged.
bool IsPlain(std::string_view head, const std::string& encoding);

}  // namespace cr::learn
