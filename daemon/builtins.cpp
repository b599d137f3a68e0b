// The daemon's own functions, which docs/protocol.md lists.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "daemon/router.hpp"

namespace tracewire::daemon {
namespace {

constexpr double time_to_list_upstream = 2;

// Answers with the parts, joined in order, once the last has come.
class Gathering {
public:
  explicit Gathering(CallPtr call) : call_(std::move(call)) {}
  static std::function<void(Value::List)> expect(const std::shared_ptr<Gathering>& self) {
    ++self->missing_;
    self->parts_.emplace_back();
    return [self, index = self->parts_.size() - 1](Value::List part) {
      self->parts_[index] = std::move(part);
      if (--self->missing_ > 0) return;
      Value::List all;
      for (Value::List& one : self->parts_) std::move(one.begin(), one.end(), back_inserter(all));
      self->call_->reply(Value(std::move(all)));
    };
  }

private:
  CallPtr call_;
  std::vector<Value::List> parts_;
  std::size_t missing_ = 0;
};

Value::List functions_behind(const std::string& upstream, std::string_view encoded) {
  Value::List functions;
  try {
    functions = wire::decode(encoded).items();
  } catch (const wire::Failure&) {
    return {};  // As if it were down; calling it gives the reason.
  }
  for (Value& function : functions) function.set("name", upstream + "/" + function["name"].text());
  return functions;
}

// Each daemon on the way adds its token to `seen`, which ends a loop of upstreams.
void functions(Router& router, const CallPtr& call, const Value& argument) {
  static const std::string token = wire::new_error_id();
  Value::List seen = argument["seen"].items();
  if (std::find(seen.begin(), seen.end(), Value(token)) != seen.end())
    return call->reply(wire::empty_list);
  seen.emplace_back(token);

  const auto gathering = std::make_shared<Gathering>(call);
  const auto own = Gathering::expect(gathering);
  for (const auto& [name, upstream] : router.upstreams) {
    const CallPtr listing =
        Call::own(router.core, name + "/tw.functions", {Value::Map{{"seen", seen}}},
                  [name = name, part = Gathering::expect(gathering)](auto error, auto result) {
                    part(error.empty() ? functions_behind(name, result) : Value::List());
                  });
    listing->options.depth = call->options.depth;
    listing->set_timeout(std::min(call->time_left().value_or(1e9) / 2, time_to_list_upstream));
    upstream->submit(listing);
  }
  own(router.functions());
}

void status(Router& router, const CallPtr& call, const Value& /*argument*/) {
  const Core& core = router.core;
  bool healthy = true;
  Value::List services;
  for (const auto& service : router.services) {
    if (service->retired()) continue;
    healthy = healthy && service->healthy();
    services.push_back(service->status());
  }
  Value::List upstreams;
  for (const auto& [name, upstream] : router.upstreams) upstreams.push_back(upstream->status());
  call->reply(Value(Value::Map{{"host", core.host},
                               {"software", TRACEWIRE_VERSION},
                               {"pid", getpid()},
                               {"uptime", Seconds(Clock::now() - router.started).count()},
                               {"healthy", healthy},
                               {"connections", router.clients.count()},
                               {"calls", core.tally.calls()},
                               {"calls_in_flight", core.open_calls - 1},
                               {"errors", core.tally.errors()},
                               {"services", services},
                               {"upstreams", upstreams}}));
}

void errors(Router& router, const CallPtr& call, const Value& id) {
  call->reply(router.core.errors.list(id.text(), router.core.settings.error_detail));
}

void stack(Router& router, const CallPtr& call, const Value& argument) {
  const auto gathering = std::make_shared<Gathering>(call);
  const auto last = Gathering::expect(gathering);
  const wire::Detail detail = router.core.settings.error_detail;
  for (const auto& service : router.services)
    for (const auto& worker : service->workers())
      if (worker->state() != WorkerPeer::State::dead)
        worker->ask_for_stacks(argument["native"].is_true(),
                               [detail, part = Gathering::expect(gathering)](Value stacks) {
                                 Value::List calls;
                                 for (const Value& one : stacks["calls"].items()) {
                                   Value& kept = calls.emplace_back(wire::trimmed(one, detail));
                                   kept.set("traceback", kept["traceback"].items());
                                 }
                                 stacks.set("calls", std::move(calls));
                                 part({std::move(stacks)});
                               });
  last({});
}

void restart(Router& router, const CallPtr& call, const Value& name) {
  if (Service* const service = router.service(name.text())) return service->restart(call);
  std::string known;
  for (const auto& service : router.services) known += ", " + service->name();
  call->refuse("ArgumentError", fmt::format("no service named \"{}\"; this daemon has {}",
                                            name.text(), known.empty() ? "none" : known.substr(2)));
}

void ping(Router& /*router*/, const CallPtr& call, const Value& /*argument*/) {
  call->reply(Value("pong"));
}

struct Builtin {
  std::string_view name;
  void (*run)(Router&, const CallPtr&, const Value& argument);
  Value::Kind argument;  // The one that it may take.
  std::string_view usage;
};

constexpr std::array<Builtin, 6> builtins{{
    {"tw.ping", ping, Value::Kind::nil, "no arguments"},
    {"tw.functions", functions, Value::Kind::map, "no arguments"},
    {"tw.status", status, Value::Kind::nil, "no arguments"},
    {"tw.errors", errors, Value::Kind::string, "no arguments, or an error's id"},
    {"tw.stack", stack, Value::Kind::map, R"(no arguments, or {"native": true})"},
    {"tw.restart", restart, Value::Kind::string, "a service's name"},
}};

}  // namespace

std::vector<std::string> builtin_names() {
  std::vector<std::string> names;
  names.reserve(builtins.size());
  for (const Builtin& builtin : builtins) names.emplace_back(builtin.name);
  return names;
}

bool run_builtin(Router& router, const CallPtr& call) {
  const auto* const builtin = std::find_if(
      builtins.begin(), builtins.end(), [&](const Builtin& one) { return one.name == call->name; });
  if (builtin == builtins.end()) return false;
  try {
    const Value body =
        call->large() ? Value() : detail::to_value(wire::decode_arguments(call->body).root);
    const Value& argument = body[0][0];
    if (body.is_nil() || body[0].items().size() > 1 || !body[1].entries().empty() ||
        (!argument.is_nil() && argument.kind() != builtin->argument)) {
      call->refuse("ArgumentError", fmt::format("expected {}", builtin->usage));
    } else {
      builtin->run(router, call, argument);
    }
  } catch (const wire::Failure& failure) {
    call->fail(wire::prefixed(call->name + ": ", failure.error()));
  }
  return true;
}

}  // namespace tracewire::daemon
