#pragma once

#include "learn/train/model.h"
#include "learn/train/progress_meter.h"
#include "learn/train/row_checker.h"
#include "learn/train/row_store.h"
#include "learn/train/team.h"

// The passes over rows that learn nothing. Each is a phase of the meter, and throws as Team::Run.
namespace cr::learn {

// Parses all of the input, and stores its rows in order.
void StoreRows(Reader& reader, Team& team, ProgressMeter& meter, SharedRowChecker& checker,
               RowStore& store);
// How well the model predicts them.
Evaluation ScoreRows(const RowStore& store, Model& model, Team& team, ProgressMeter& meter);

}  // namespace cr::learn
