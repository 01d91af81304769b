// Built once for each reader, with READER set to a value of --format or to "decode", which is
// compression, encodings and line ends under recognition by content.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include <chainring/error.h>

#include "learn/text/text.h"
#include "tests/learn/read_all.h"

#ifndef READER
#define READER "decode"
#endif

// For the linter, which reads this file outside the build that has it.
#ifndef READER
#define READER "decode"
#endif

namespace cr::learn::testing {
namespace {

constexpr std::string_view kReader = READER;

void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "violated: %s\n", what);
  std::abort();
}

void RequireOneLine(const std::string& message) {
  Require(Printable(message) == message, "a message is one printable line");
}

std::optional<Data> TryRead(Input input, const ReadOptions& options, std::size_t block_records) {
  try {
    return ReadAll({std::move(input)}, options, block_records);
  } catch (const chainring::InvalidArgument& error) {
    RequireOneLine(error.what());
    return std::nullopt;
  }
}

void Fuzz(const std::string& bytes) {
  ReadOptions options;
  options.input.format = kReader == "decode" ? Format::kAuto : ParseFormat(kReader);
  options.input.skip_bad_rows = bytes.size() % 4 != 0;
  const std::optional<Data> data = TryRead(MemoryInput(bytes), options, 1000);
  if (!data) return;
  for (const std::string& notice : data->notices) RequireOneLine(notice);
  for (const std::uint64_t key : data->rows.keys) Require(key != kBiasKey, "no key is the bias's");
  for (const float value : data->rows.values) Require(std::isfinite(value), "values are finite");

  // Binary files are known by their first read, so a refusal may depend on its size; rows may not.
  const auto trickled = TryRead(MemoryInput(bytes, 1 + bytes.size() % 7), options, 3);
  Require(!trickled || trickled->rows == data->rows, "rows do not depend on how bytes arrive");

  options.schema = FromAttributes(ToAttributes(data->schema), "model");
  Require(options.schema == data->schema, "input settings survive in a table");
  options.labels = Labels::kUnused;
  TryRead(MemoryInput(bytes), options, 1000);
}

}  // namespace
}  // namespace cr::learn::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  cr::learn::testing::Fuzz(std::string(bytes, bytes + size));
  return 0;
}
