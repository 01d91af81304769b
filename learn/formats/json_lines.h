#pragma once

#include <functional>
#include <string>
#include <vector>

#include "learn/text/lines.h"

namespace cr::learn {

// The first lines of JSON, written as CSV so that they can be judged as a table is.
struct JsonTable {
  std::vector<std::string> names;
  Records records;
};

// Leaves out the lines that are no objects. A file may have any number of names, so only the first
// thousand become columns, with those that `is_needed`.
JsonTable AsTable(const Records& lines, const Encoding& encoding,
                  const std::function<bool(const std::string& name)>& is_needed);

}  // namespace cr::learn
