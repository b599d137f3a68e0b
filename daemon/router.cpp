#include "daemon/router.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace tracewire::daemon {

namespace {

Value no_such(std::string_view what, std::string_view name, const std::vector<std::string>& known) {
  const std::vector<std::string> near = wire::near_names(name, known);
  std::string text = fmt::format("no {} named \"{}\"", what, name);
  for (std::size_t i = 0; i < near.size(); ++i)
    text += fmt::format("{}\"{}\"", i == 0 ? "; did you mean " : " or ", near[i]);
  return wire::own_error("NoSuchFunction", near.empty() ? text : text + "?",
                         {{"suggestions", Value::List(near.begin(), near.end())}});
}

}  // namespace

void Router::route(const CallPtr& call) {
  const std::string_view name = call->name;
  // What running calls need to finish is still served: their nested calls and their callbacks'.
  if (core.stopping && !call->options.nested && !call->tally && !call->caller->in_callback())
    return call->refuse("Overloaded", "the daemon is shutting down; the call has not run");

  if (const std::size_t slash = name.find('/'); slash != std::string_view::npos) {
    if (const auto found = upstreams.find(name.substr(0, slash)); found != upstreams.end())
      return found->second->submit(call);
    std::vector<std::string> known;
    known.reserve(upstreams.size());
    for (const auto& [other, upstream] : upstreams) known.push_back(other);
    return call->fail(
        wire::prefixed(call->name + ": ", no_such("upstream", name.substr(0, slash), known)));
  }
  if (const host::Function* function = inline_plugins.table().find(name))
    return call->with_arguments([this, function, &call = *call] {
      inline_plugins.run(*function, call.shared_from_this());
    });
  if (Service* const service = owner_of(name)) return service->submit(call);
  if (!run_builtin(*this, call)) route_unknown(call);
}

Service* Router::owner_of(std::string_view name) const {
  Service* owner = nullptr;
  for (const auto& service : services)
    if (service->has(name) && (!service->retired() || core.stopping) &&
        (!owner || owner->removed || owner->loading()))
      owner = service.get();
  return owner;
}

void Router::route_unknown(const CallPtr& call) {
  Value::List notes;
  for (const auto& service : services) {
    // A worker that is still loading must not wait for its own service.
    if (service->loading() && service->may_have(call->name) && !call->caller->is_loading()) {
      call->holder = this;
      parked_.emplace(call.get(), std::pair(++parkings_, call));
      return;
    }
    if (service->first_load())
      notes.emplace_back(fmt::format("The service \"{}\" is still loading", service->name()));
    if (!service->failed()) continue;
    if (service->may_have(call->name)) return call->fail(service->problem());
    notes.emplace_back(fmt::format("The service \"{}\" could not start: {}: {}", service->name(),
                                   service->problem()["kind"].text(),
                                   service->problem()["message"].text()));
  }
  std::vector<std::string> known = builtin_names();
  for (const Value& function : functions()) known.push_back(function["name"].text());
  Value error = no_such("function", call->name, known);
  if (!notes.empty()) error.set("notes", std::move(notes));
  call->fail(error);
}

void Router::route_parked() {
  std::map<std::uint64_t, CallPtr> in_order;
  for (auto& [key, entry] : std::exchange(parked_, {})) {
    entry.second->holder = nullptr;
    in_order.insert(std::move(entry));
  }
  for (const auto& [order, call] : in_order)
    if (!call->answered()) route(call);
}

void Router::abandon(Call& call) {
  call.holder = nullptr;
  parked_.erase(&call);
}

std::string Router::clash(const Service& service, std::string_view name) const {
  if (inline_plugins.table().find(name))
    return fmt::format("{} is already served by an inline plugin", name);
  if (service.has(name)) return {};
  // A service that is removed, or is being reloaded without that file, is giving the name up.
  for (const auto& other : services)
    if (other.get() != &service && other->has(name) && !other->removed &&
        (!other->reloading() || other->may_have(name)))
      return fmt::format("{} is already served by the service \"{}\"", name, other->name());
  return {};
}

Service* Router::service(std::string_view name) const {
  for (const auto& service : services)
    if (service->name() == name && !service->retired()) return service.get();
  return nullptr;
}

Value::List Router::functions() const {
  Value::List all = inline_plugins.table().describe();
  for (const auto& service : services)
    for (const Value& function : service->functions())
      if (owner_of(function["name"].text()) == service.get()) all.push_back(function);
  std::sort(all.begin(), all.end(),
            [](const Value& a, const Value& b) { return a["name"].text() < b["name"].text(); });
  return all;
}

}  // namespace tracewire::daemon
