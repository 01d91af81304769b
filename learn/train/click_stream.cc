#include "learn/train/click_stream.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <memory>
#include <system_error>

#include <chainring/error.h>

namespace cr::learn {
namespace {

constexpr std::size_t kCounts = 13;
constexpr std::size_t kCategories = 26;
// Real logs mix a few columns of user and item ids with many of small vocabularies.
constexpr std::array<double, 9> kWidthExponents = {0.5, 0.3, 1.0, 0.15, 0.65, 0.4, 0.9, 0.2, 0.75};
constexpr double kBaseLogOdds = -1.5;

double EmptyShare(std::size_t column) { return column % 3 == 0 ? 0.3 : 0.02; }

}  // namespace

ClickStream::ClickStream(const ClickStreamOptions& options)
    : model_seed_(Mix(options.seed + 1)), random_(options.seed, options.stream) {
  const double widest = std::log(static_cast<double>(std::max<std::uint64_t>(options.ids_max, 1)));
  log_ids_.reserve(kCategories);
  for (std::size_t i = 0; i < kCategories; ++i) {
    log_ids_.push_back(std::log1p(std::exp(widest * kWidthExponents[i % kWidthExponents.size()])));
  }
}

double ClickStream::HiddenWeight(std::size_t column, std::uint64_t value) const {
  // Neighbouring values get opposite weights, which keeps the click rate alike for all seeds.
  const double weight = Random(model_seed_ + column, value / 2).Uniform() - 0.5;
  return (value % 2 == 0 ? weight : -weight) * (column % 4 == 0 ? 1.6 : 0.6);
}

double ClickStream::AppendRow(std::string& text) {
  std::array<char, 2 + (kCounts + kCategories) * 9> line;
  char* out = line.data() + 1;
  double log_odds = kBaseLogOdds;
  for (std::size_t column = 0; column < kCounts + kCategories; ++column) {
    *out++ = '\t';
    if (random_.Uniform() < EmptyShare(column)) continue;
    if (column < kCounts) {
      const double log_count = random_.Uniform() * static_cast<double>(2 + column % 8);
      out = std::to_chars(out, out + 8, static_cast<int>(std::exp(log_count)) - 1).ptr;
      log_odds += HiddenWeight(column, static_cast<std::uint64_t>(log_count));
    } else {
      // A log-uniform rank r has a probability close to 1/r.
      const auto rank =
          static_cast<std::uint64_t>(std::exp(random_.Uniform() * log_ids_[column - kCounts])) - 1;
      const std::uint64_t id = Mix(Mix(model_seed_ + column) + rank);
      for (int shift = 0; shift < 32; shift += 4) *out++ = "0123456789abcdef"[(id >> shift) & 15];
      log_odds += HiddenWeight(column, rank);
    }
  }
  const double probability = 1 / (1 + std::exp(-log_odds));
  line[0] = random_.Uniform() < probability ? '1' : '0';
  *out++ = '\n';
  text.append(line.data(), out);
  return probability;
}

void ClickStream::Append(std::size_t rows, std::string& text, std::vector<float>* truth) {
  for (std::size_t i = 0; i < rows; ++i) {
    const double probability = AppendRow(text);
    if (truth != nullptr) truth->push_back(static_cast<float>(probability));
  }
}

void WriteClickStream(const std::string& path, std::uint64_t rows,
                      const ClickStreamOptions& options) {
  const auto fail = [&] {
    const std::string cause = std::generic_category().message(errno);
    return chainring::Error("cannot write " + path + ": " + cause);
  };
  const auto close = [](std::FILE* file) {
    if (file != stdout) std::fclose(file);
  };
  const std::unique_ptr<std::FILE, decltype(close)> file(
      path == "-" ? stdout : std::fopen(path.c_str(), "we"), close);
  if (!file) throw fail();
  ClickStream stream(options);
  std::string text;
  while (rows > 0) {
    const std::uint64_t count = std::min<std::uint64_t>(rows, 1024);
    text.clear();
    stream.Append(count, text);
    if (std::fwrite(text.data(), 1, text.size(), file.get()) != text.size()) throw fail();
    rows -= count;
  }
  if (std::fflush(file.get()) != 0) throw fail();
}

}  // namespace cr::learn
