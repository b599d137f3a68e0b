#include "host/function.hpp"

#include <fmt/core.h>

namespace tracewire::host {

Value Function::describe() const {
  const Value& returns = signature.description()["returns"];
  return Value::Map{{"name", traits.name},
                    {"doc", traits.doc},
                    {"language", traits.language},
                    {"signature", signature.text(traits.stream)},
                    {"parameters", signature.description()["parameters"].items()},
                    {"returns", returns.is_nil() ? Value::Map{{"type", "any"}} : returns},
                    {"stream", traits.stream},
                    {"async", traits.async},
                    {"interruptible", traits.interruptible}};
}

void Table::add(std::unique_ptr<Function> function, const std::string& origin) {
  const std::string name = function->traits.name;
  const auto refuse = [&](std::string_view why) {
    const std::string message = fmt::format("{}: cannot serve {}: {}", origin, name, why);
    throw wire::Failure(wire::own_error("ArgumentError", message));
  };
  if (name.starts_with("tw.")) refuse("names that start with \"tw.\" are the daemon's own");
  if (name.find('/') != std::string::npos) refuse("a \"/\" in a name stands for an upstream");
  if (const auto earlier = entries_.find(name); earlier != entries_.end())
    refuse("it is already defined by " + earlier->second.origin);
  entries_.emplace(name, Entry{std::move(function), origin});
}

const Function* Table::find(std::string_view name) const {
  const auto entry = entries_.find(name);
  return entry == entries_.end() ? nullptr : entry->second.function.get();
}

Value::List Table::describe() const {
  Value::List descriptions;
  descriptions.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) descriptions.push_back(entry.function->describe());
  return descriptions;
}

}  // namespace tracewire::host
