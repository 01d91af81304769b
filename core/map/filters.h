#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/map/table_spec.h"

// A table's filters as settings: their text form, and which tables may have which.
namespace cr {

// The text is "none", or a list such as "keys,zeros,push=fp16,pull-threshold=0.001". ParseFilters
// and Describe are inverses.
Result<FilterSpec> ParseFilters(std::string_view text);
std::string Describe(const FilterSpec& filters);

Status CheckFilters(const TableSpec& spec);

}  // namespace cr
