#include "python/settings.h"

namespace cr::python {

using chainring::Delay;

void ReadSeconds(const nb::dict& settings, const char* name, Seconds& field) {
  if (double seconds = 0; Read(settings, name, seconds)) field = Seconds(seconds);
}

std::optional<Delay> DelayIn(const nb::dict& settings) {
  Delay delay = 0;
  Read(settings, "delay", delay.iterations);
  return ReadEnum(settings, "mode", delay.mode) ? std::optional(delay) : std::nullopt;
}

std::optional<chainring::Retention> RetentionIn(const nb::dict& settings) {
  chainring::Retention retention;
  if (!Read(settings, "admit_after", retention.admit_after)) return std::nullopt;
  ReadSeconds(settings, "ttl", retention.ttl);
  Read(settings, "max_rows", retention.max_rows);
  Read(settings, "sketch_bytes", retention.sketch_bytes);
  return retention;
}

chainring::TableOptions TableOptionsIn(const nb::dict& settings) {
  chainring::TableOptions options{.delay = DelayIn(settings)};
  Read(settings, "dim", options.dim);
  Read(settings, "dense_size", options.dense_size);
  Read(settings, "seed", options.seed);
  Read(settings, "attributes", options.attributes);
  if (chainring::Updater updater; Read(settings, "updater", updater.name)) {
    Read(settings, "updater_settings", updater.settings);
    options.updater = updater;
  }
  if (chainring::Initializer initializer; ReadEnum(settings, "initializer", initializer.kind)) {
    Read(settings, "initializer_a", initializer.a);
    Read(settings, "initializer_b", initializer.b);
    options.initializer = initializer;
  }
  if (std::string text; Read(settings, "filters", text)) {
    options.filters = chainring::ParseFilters(text);
  }
  options.retention = RetentionIn(settings);
  if (chainring::Precision dtype{}; ReadEnum(settings, "dtype", dtype)) options.dtype = dtype;
  return options;
}

nb::dict DictOf(const chainring::TableSettings& table) {
  nb::dict settings;
  settings["name"] = table.name;
  settings["dim"] = table.dim;
  settings["dtype"] = static_cast<int>(table.dtype);
  settings["dense_size"] = table.dense_size;
  settings["updater"] = table.updater.name;
  settings["updater_settings"] = table.updater.settings;
  settings["initializer"] = static_cast<int>(table.initializer.kind);
  settings["initializer_a"] = table.initializer.a;
  settings["initializer_b"] = table.initializer.b;
  settings["seed"] = table.seed;
  settings["mode"] = static_cast<int>(table.delay.mode);
  settings["delay"] = table.delay.iterations;
  settings["attributes"] = table.attributes;
  settings["filters"] = chainring::FormatFilters(table.filters);
  settings["admit_after"] = table.retention.admit_after;
  settings["ttl"] = table.retention.ttl.count();
  settings["max_rows"] = table.retention.max_rows;
  settings["sketch_bytes"] = table.retention.sketch_bytes;
  return settings;
}

}  // namespace cr::python
