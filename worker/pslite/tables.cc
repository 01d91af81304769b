#include "worker/pslite/tables.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "core/base/limits.h"
#include "worker/pslite/nodes.h"

namespace cr::pslite {
namespace {

void CheckFits(int app, const chainring::Table& table, const RawCall& call, const RawPairs& pairs) {
  if (!call.floats)
    throw Mistake("the servers of app {} take floats, so its KVWorker must too", app);
  if (!call.push) return;
  const std::span values(reinterpret_cast<const float*>(pairs.vals.data()),
                         pairs.vals.size() / sizeof(float));
  const auto fits = [&](int length) { return std::cmp_equal(length, table.Dim()); };
  if (values.size() != pairs.keys.size() * table.Dim() || !std::ranges::all_of(pairs.lens, fits)) {
    throw Mistake(
        "the handle of app {} takes exactly {} for each key, but a push has {} values for {} keys",
        app, table.Dim(), values.size(), pairs.keys.size());
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    throw Mistake("a push to app {} has a value that is infinite or NaN", app);
  }
}

}  // namespace

std::string RuleText(const ps::internal::TableRule& rule) {
  if (rule.dim < 1 || std::cmp_greater(rule.dim, kDimMax)) {
    throw Mistake("an updater's dim must be from 1 to {}, not {}", kDimMax, rule.dim);
  }
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::setprecision(17) << std::quoted(rule.updater) << ' ' << rule.dim;
  for (const auto& [name, value] : rule.settings) {
    if (!std::isfinite(value)) throw Mistake("the updater's setting '{}' is not finite", name);
    text << ' ' << std::quoted(name) << ' ' << value;
  }
  return text.str();
}

chainring::Table Tables::Open(const std::string& name, const std::string& verdict) {
  const std::lock_guard lock(opening_);
  if (closed_) throw Mistake("a push or a pull was made during Finalize");
  if (const auto known = tables_.find(name); known != tables_.end()) return known->second;
  std::istringstream text(verdict);
  text.imbue(std::locale::classic());
  std::string manager, setting;
  chainring::Updater updater;
  std::uint32_t dim = 0;
  text >> manager >> std::quoted(updater.name) >> dim;
  for (double value = 0; text >> std::quoted(setting) >> value;) updater.settings[setting] = value;
  try {
    if (!client_) client_ = chainring::Connect(manager, options_);
    return tables_[name] = client_->Table(name, {.dim = dim, .updater = updater});
  } catch (const chainring::Error& error) {
    throw Mistake("cannot open the table {}: {}", name, error.what());
  }
}

std::vector<Tables::Part> Tables::Plan(int app, const std::string& verdict, const RawCall& call,
                                       const RawSlices* slices,
                                       const std::vector<ps::Range>& ranges) {
  const std::string name = fmt::format("ps-{}", app);
  std::vector<Part> parts;
  const auto add = [&](const std::string& table_name, const RawPairs& pairs) {
    if (pairs.keys.empty()) return;
    const chainring::Table table = Open(table_name, verdict);
    CheckFits(app, table, call, pairs);
    const int priority = call.pairs.priority;
    parts.push_back({priority == 0 ? table : table.WithPriority(priority), pairs});
  };
  if (slices == nullptr) add(name, call.pairs);
  // A slicer may send one key to several servers, each of which then has a value of its own. So
  // what it sends outside a server's range lies in a table for that server.
  for (std::size_t server = 0; slices != nullptr && server < slices->size(); ++server) {
    const auto& [sent, pairs] = (*slices)[server];
    if (!sent) continue;
    std::vector<std::size_t> inside, outside;
    for (std::size_t i = 0; i < pairs.keys.size(); ++i) {
      const bool in_range = pairs.keys[i] >= ranges[server].begin() &&
                            (pairs.keys[i] < ranges[server].end() || server + 1 == ranges.size());
      (in_range ? inside : outside).push_back(i);
    }
    add(name, Select(pairs, call.value_size, inside));
    add(fmt::format("{}-server-{}", name, server), Select(pairs, call.value_size, outside));
  }
  return parts;
}

void Tables::Start(const Part& part, bool push, bool pull, const Done& done) {
  const std::span<const Key> keys(part.pairs.keys.data(), part.pairs.keys.size());
  const std::span values(reinterpret_cast<const float*>(part.pairs.vals.data()),
                         part.pairs.vals.size() / sizeof(float));
  {
    const std::lock_guard lock(mutex_);
    ++under_way_;
  }
  try {
    if (!pull) {
      return part.table.Push(keys, values).Then([this, done](const std::exception_ptr& error) {
        Finish(done, error, {});
      });
    }
    const chainring::PendingRows pending =
        push ? part.table.PushPull(keys, values) : part.table.PullAsync(keys);
    pending.Then([this, done, pending, asked = part.pairs.keys](const std::exception_ptr& error,
                                                                std::span<const float> rows) {
      ps::SArray<float> kept;
      kept.reset(const_cast<float*>(rows.data()), rows.size(), [pending](float*) {});
      Finish(done, error, {asked, ps::SArray<char>(kept)});
    });
  } catch (const chainring::Error&) {
    Finish(done, std::current_exception(), {});
  }
}

void Tables::Finish(const Done& done, const std::exception_ptr& error, RawPairs rows) {
  std::string message;
  try {
    if (error) std::rethrow_exception(error);
  } catch (const std::exception& failure) {
    message = failure.what();
  }
  done(message, std::move(rows));
  const std::lock_guard lock(mutex_);
  if (--under_way_ == 0) idle_.notify_all();
}

void Tables::Close() {
  std::unique_lock opening(opening_);
  closed_ = true;
  opening.unlock();
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return under_way_ == 0; });
  lock.unlock();
  if (client_) client_->Close();
}

}  // namespace cr::pslite
