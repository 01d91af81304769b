#pragma once

#include <string>

#include "cli/commands/commands.h"
#include "learn/train/predict.h"
#include "learn/train/train.h"

namespace cr::cli {

enum class ProgressForm { kText, kJson, kNone };
// Throws InvalidArgument.
ProgressForm ParseProgressForm(const std::string& name);

void RunTrain(const ClientFlags& client, const learn::TrainOptions& options, ProgressForm form);
void RunPredict(const ClientFlags& client, const learn::PredictOptions& options);
void RunEvaluate(const ClientFlags& client, const learn::PredictOptions& options);

// The figures beside a progress bar.
std::string Describe(const learn::TrainProgress& progress);

}  // namespace cr::cli
