// The part of a Session that hands each call what has come for it, and ends it. All under its
// mutex.
#include <fmt/core.h>

#include "client/cpp/session.hpp"
#include "wire/error.hpp"

namespace tracewire::sdk {
namespace {

constexpr std::size_t max_unsent_refusals = 65536;

std::vector<std::shared_ptr<Call>> in_order(
    const std::unordered_map<wire::Id, std::shared_ptr<Call>>& calls) {
  std::vector<std::shared_ptr<Call>> all;
  all.reserve(calls.size());
  for (const auto& [id, call] : calls) all.push_back(call);
  std::sort(all.begin(), all.end(), [](const auto& a, const auto& b) { return a->id < b->id; });
  return all;
}

}  // namespace

void Session::lose_link(const std::string& reason) {
  const std::shared_ptr<Link> link = std::move(link_);
  last_loss_ = reason;
  for (const auto& open : in_order(calls_)) {
    Call& call = *open;
    const bool may_have_run =
        link->bytes_written() > call.written_before && !link->endpoint().withholds(call.id);
    end(call, TransportError(
                  fmt::format("{}: lost the connection to {}: {}; the call {}", call.name,
                              url_text_, reason, may_have_run ? "may have run" : "did not run"),
                  may_have_run));
  }
  link->shut_down();
  wake(reader_);
}

void Session::deliver(wire::Answer answer) {
  const auto found = calls_.find(answer.id);
  if (found != calls_.end()) end(*found->second, std::move(answer));
}

void Session::deliver(wire::Incoming request) {
  const auto parent = request.options.parent;
  const auto found = parent ? calls_.find(*parent) : calls_.end();
  if (parent && found == calls_.end()) return;  // Its call has ended.
  if (parent) {
    Call& call = *found->second;
    if (request.name == "tw.item" ? call.options.stream
                                  : request.name == "tw.callback" && !call.callbacks.empty()) {
      call.inbox.add(std::move(request), link_->incoming_limits());
      return wake(call.sleeper);
    }
  }
  if (++unsent_refusals_ > max_unsent_refusals)
    throw TransportError("the server sends requests, and does not read their answers");
  const Value error = wire::own_error("NoSuchFunction", "this client expects no such request");
  link_->endpoint().fail(request.id, wire::encode_error(error));
}

void Session::deliver(const wire::Output& output) {
  const auto found = calls_.find(output.id);
  if (found == calls_.end() || !found->second->options.output) return;
  found->second->inbox.add(output);
  wake(found->second->sleeper);
}

void Session::deliver(const wire::Notification& notification) {
  if (notification.name != "tw.span") return;
  const Value args = wire::decode(notification.args);
  const auto found = calls_.find(static_cast<wire::Id>(args[0].integer()));
  if (found != calls_.end() && found->second->span) *found->second->span = args[1];
}

void Session::deliver(const wire::Goodbye& goodbye) {
  // A revoked token is the reason also for the calls that crossed the goodbye.
  if (goodbye.kind == "tracewire.AccessDenied") {
    for (const auto& call : in_order(calls_)) {
      const Value error =
          wire::own_error("AccessDenied", call->name + ": " + excerpt(goodbye.message));
      end(*call, wire::Answer{call->id, wire::encode_error(error), {}});
    }
  }
  throw TransportError(reason_of(goodbye));
}

void Session::end(Call& call, Ending ending) {
  call.ended = true;
  argument_bytes_ -= call.argument_bytes;
  for (Sleeper* sleeper : crowded_) wake(sleeper);
  call.inbox.add_last(std::move(ending));
  wake(call.sleeper);
  auto entry = calls_.extract(call.id);
  if (!call.on_end) return;
  --pumped_;
  pumped_timed_.erase({call.give_up, &call});
  pumped_ended_.push_back(std::move(entry.mapped()));
  wake(&pump_sleeper_);
}

void Session::abandon(Call& call, const Value& error) {
  link_->endpoint().cancel(call.id);
  end(call, wire::Answer{call.id, wire::encode_error(error), {}});
  flush();
  if (link_ && link_->congested() && pump_state_ != Pump::absent) rouse_pump(true);
}

void Session::expire(Call& call) {
  if (call.ended) return;
  const std::string message = fmt::format("{}: no answer from {} within the timeout of {} s",
                                          call.name, url_text_, call.timeout);
  abandon(call, wire::own_error("DeadlineExceeded", message, {{"timeout", call.timeout}}));
}

}  // namespace tracewire::sdk
