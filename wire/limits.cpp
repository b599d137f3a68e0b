#include "wire/limits.hpp"

#include <algorithm>

namespace tracewire::wire {
namespace {

constexpr std::array<std::pair<std::string_view, std::uint64_t Limits::*>, 4> fields{{
    {"max_message_bytes", &Limits::max_message_bytes},
    {"max_body_bytes", &Limits::max_body_bytes},
    {"max_nesting", &Limits::max_nesting},
    {"max_decoded_bytes", &Limits::max_decoded_bytes},
}};

}  // namespace

Limits Limits::from(const Value& map) {
  Limits limits;
  for (const auto& [name, field] : fields)
    if (map[name].integer() > 0) limits.*field = static_cast<std::uint64_t>(map[name].integer());
  return limits;
}

Value Limits::to_value() const {
  Value map;
  for (const auto& [name, field] : fields) map.set(name, this->*field);
  return map;
}

Limits Limits::at_least_defaults() const {
  Limits limits;
  for (const auto& [name, field] : fields) limits.*field = std::max(limits.*field, this->*field);
  return limits;
}

}  // namespace tracewire::wire
