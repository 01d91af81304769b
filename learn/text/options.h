#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What training and prediction have in common. docs/training.md describes the input.
namespace cr::learn {

inline constexpr std::uint64_t kBiasKey = ~std::uint64_t{0};
inline constexpr std::size_t kLineBytesMax = std::size_t{16} << 20;

enum class Format { kAuto, kLibsvm, kLibffm, kVw, kCriteo, kCsv, kJsonl };

// The names are those of --format. Throws InvalidArgument, which lists them, for any other.
Format ParseFormat(std::string_view name);
std::string_view FormatName(Format format);

enum class Loss { kLogistic, kSquared, kPoisson };

// The same for --loss.
Loss ParseLoss(std::string_view name);
std::string_view LossName(Loss loss);

// Columns are named in any letter case.
struct InputOptions {
  Format format = Format::kAuto;         // --format
  std::string label;                     // --label
  std::vector<std::string> ignore;       // --ignore
  std::vector<std::string> categorical;  // --categorical
  std::vector<std::string> numeric;      // --numeric
  std::string decimal;                   // --decimal: "point" or "comma". By default, by content.
  std::string encoding;                  // --encoding: any name that iconv knows, or empty.
  // --skip-bad-rows and --no-skip-bad-rows. By default, only when following.
  std::optional<bool> skip_bad_rows;
  std::optional<Loss> loss;          // --loss
  std::vector<std::string> classes;  // --classes: the negative, and then the positive.
  std::vector<std::string> crosses;  // --cross: each is names with colons between.
};

struct Evaluation {
  std::uint64_t examples = 0;
  double log_loss = 0;        // Under another loss than the logistic, the mean deviance.
  std::optional<double> auc;  // Undefined for rows of one class.
  double accuracy = 0;
  Loss loss = Loss::kLogistic;
  double rmse = 0;  // These two are for the other losses, which have no AUC or accuracy.
  double mae = 0;
};

// Takes one line of valid UTF-8 for the user, with no newline: a warning, or how columns were
// taken. It may be called from any thread, but by one at a time. It may be empty.
using NoticeCallback = std::function<void(const std::string& line)>;

}  // namespace cr::learn
