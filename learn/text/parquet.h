#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "learn/text/source.h"

namespace cr::learn {

// A header of text may start with the same letters, but no control character follows them there.
inline bool IsParquet(std::string_view head) {
  return head.starts_with("PAR1") && head.size() > 4 && head[4] == '\x15';
}

// Gives a Parquet file as CSV, or as JSON lines if it has nested columns. Apache Arrow reads it, in
// a `python3` with pyarrow: Debian has no package of Arrow's C++ library, and this way only those
// who read Parquet need any. `file` is the source under `bytes` if the two hold the same, or null.
// Reads throw InvalidArgument, starting with `name`, if the file is damaged or pyarrow is missing.
std::unique_ptr<Source> ReadParquet(std::unique_ptr<Source> bytes, Source* file,
                                    const std::string& name);

}  // namespace cr::learn
