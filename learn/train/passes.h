#pragma once

#include "learn/model/row_store.h"
#include "learn/reading/row_checker.h"
#include "learn/train/model.h"
#include "learn/train/progress_meter.h"
#include "learn/train/scaling.h"
#include "learn/train/team.h"

// The passes over rows that push no batches. Each is a phase of the meter, and throws as Team::Run.
namespace cr::learn {

// Parses all of the input, and gives its rows to `keep` in order, from one thread at a time.
void StoreRows(Reader& reader, Team& team, ProgressMeter& meter, SharedRowChecker& checker,
               const std::function<void(const Rows&)>& keep);
// Returns a copy of the store, whose rows have gone through `convert` in order. It is no phase.
std::unique_ptr<RowStore> ConvertRows(const RowStore& store, const Team& team,
                                      const std::function<void(Rows&)>& convert);
// How well the model predicts the rows.
Evaluation ScoreRows(const RowStore& store, Model& model, const Schema& schema,
                     const Scaling& scaling, Team& team, ProgressMeter& meter);
// Gives a new model the best weights for all its rows; or, if they are not small, for the
// frequent features of a sample, as a start. This one is part of the phase of training.
void FitRows(const RowStore& store, Model& model, const Schema& schema, const Scaling& scaling,
             std::uint64_t seed, const Team& team);

}  // namespace cr::learn
