// Prints made-up clicks for the training benchmark: as Criteo text, or the same features in Vowpal
// Wabbit's format.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "learn/train/click_stream.h"

namespace {

constexpr std::size_t kCountColumns = 13;
constexpr std::uint64_t kRowsPerWrite = 1024;

// Counts are binned here as the trainer bins them. One namespace, with a letter for each column,
// is what Vowpal Wabbit parses fastest.
std::string AsVw(const std::string& criteo) {
  constexpr char kLetters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLM";
  std::string text;
  for (const absl::string_view line : absl::StrSplit(criteo, '\n', absl::SkipEmpty())) {
    text += line[0] == '1' ? "1 |" : "-1 |";
    std::size_t column = 0;
    for (const absl::string_view cell : absl::StrSplit(line.substr(2), '\t')) {
      const absl::string_view letter(&kLetters[column], 1);
      int count = 0;
      if (column++ < kCountColumns && absl::SimpleAtoi(cell, &count) && count > 2) {
        absl::StrAppend(&text, " ", letter, static_cast<int>(std::log(count) * std::log(count)));
      } else if (!cell.empty()) {
        absl::StrAppend(&text, " ", letter, cell);
      }
    }
    text += '\n';
  }
  return text;
}

}  // namespace

int main(int argc, char** argv) {
  std::uint64_t rows = 0;
  std::uint64_t number = 0;
  const bool vw = argc > 1 && std::strcmp(argv[1], "vw") == 0;
  if (argc != 4 || (!vw && std::strcmp(argv[1], "criteo") != 0) ||
      !absl::SimpleAtoi(argv[2], &rows) || !absl::SimpleAtoi(argv[3], &number)) {
    std::fputs("chainring_clicks: expected criteo|vw ROWS STREAM\n", stderr);
    return 2;
  }
  cr::learn::ClickStream stream({.stream = number});
  for (std::uint64_t done = 0; done < rows && std::ferror(stdout) == 0; done += kRowsPerWrite) {
    std::string text;
    stream.Append(std::min(rows - done, kRowsPerWrite), text);
    if (vw) text = AsVw(text);
    std::fwrite(text.data(), 1, text.size(), stdout);
  }
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return 0;
  std::perror("chainring_clicks: cannot write");
  return 1;
}
