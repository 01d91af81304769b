#pragma once

#include "python/binding.h"

namespace cr::python {

// Settings cross as dictionaries. One that is absent or None leaves its field alone.
template <typename Field>
bool Read(const nb::dict& settings, const char* name, Field& field) {
  if (!settings.contains(name)) return false;
  const nb::object value = settings[name];
  if (value.is_none()) return false;
  if (nb::try_cast(value, field)) return true;
  throw chainring::InvalidArgument(std::string(name) + " cannot be " + nb::repr(value).c_str());
}

template <typename Enum>
bool ReadEnum(const nb::dict& settings, const char* name, Enum& field) {
  int number = 0;
  if (!Read(settings, name, number)) return false;
  field = static_cast<Enum>(number);
  return true;
}

void ReadSeconds(const nb::dict& settings, const char* name, Seconds& field);
std::optional<chainring::Delay> DelayIn(const nb::dict& settings);
std::optional<chainring::Retention> RetentionIn(const nb::dict& settings);
chainring::TableOptions TableOptionsIn(const nb::dict& settings);
nb::dict DictOf(const chainring::TableSettings& table);

}  // namespace cr::python
