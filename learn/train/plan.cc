#include "learn/train/plan.h"

#include <algorithm>

#include "learn/chunks/folder_watch.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;

constexpr std::uint32_t kFileEpochs = 3;

}  // namespace

Plan::Plan(const TrainOptions& options) {
  if (options.follow) FolderWatch::CheckFolders(options.files);
  if (!options.follow) inputs = ListInputs(options.files);
  if (!options.test.empty()) test_inputs = ListInputs({&options.test, 1});
  const bool grouped = !options.group.empty();
  // Standard input is a process's own even if it is a file.
  const auto streams =
      static_cast<std::size_t>(std::count_if(inputs.begin(), inputs.end(), [&](const Input& input) {
        return input.pipe || (grouped && input.path == "-");
      }));
  const bool endless = streams > 0 || options.follow;
  epochs = options.epochs.value_or(endless ? 1 : kFileEpochs);
  shuffle = options.shuffle.value_or(!endless || epochs > 1);
  live = streams > 0 && !shuffle;
  skip_bad_rows = options.input.skip_bad_rows.value_or(options.follow);
  may_fit_exactly = !grouped && !options.follow && options.shuffle != false && !options.updater &&
                    !options.lr && !options.l1 && !options.l2 && !options.beta &&
                    !options.filters && !options.retention;
  if (live && epochs > 1) {
    throw InvalidArgument("with --no-shuffle a pipe is read only once, so --epochs must be 1");
  }
  if (grouped && streams > 0 && (shuffle || streams < inputs.size())) {
    throw InvalidArgument(
        "a group shares out files, or each of its processes learns its own pipe once and in "
        "order; with a pipe, give no files, --shuffle or --epochs");
  }
}

}  // namespace cr::learn
