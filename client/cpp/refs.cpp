// The library's side of tracewire/ref.hpp, and of the Board's calls that make and wait for refs.
#include <fmt/core.h>
#include <tracewire/client.hpp>

#include "client/cpp/handle.hpp"

namespace tracewire {
namespace sdk {
namespace {

constexpr std::string_view value_function = "tw.value";
constexpr std::size_t most_others_in_a_note = 10;

// Takes what comes for one submitted call, on the pump's thread.
class Submission {
public:
  Submission(Ledger& ledger, const Settings& settings, std::shared_ptr<Observation> observation)
      : ledger_(ledger), sink_(settings.sink), observation_(std::move(observation)) {}

  void take(const Call& call, const Delivery& delivery) {
    if (const auto* printed = std::get_if<Printed>(&delivery)) return print(*printed);
    if (const auto* loss = std::get_if<TransportError>(&delivery))
      return ledger_.lose(call, observation_ ? observation_->lost(*loss) : *loss);
    if (const auto& bytes = std::get<wire::Answer>(delivery).error; !bytes.empty()) {
      Value error = wire::decode_error(bytes.bytes());
      if (observation_) observation_->failed(error);
      if (!trouble_.is_nil()) attach(error, trouble_);
      return ledger_.fail(call, std::move(error));
    }
    if (observation_) gather(trouble_, observation_->after(detail::nil_view()));
    if (trouble_.is_nil()) return ledger_.succeed(call);
    ledger_.fail(call, std::move(trouble_), true);
  }

private:
  void print(const Printed& printed) {
    if (!sink_) return printer_.print(printed.fd, printed.bytes);
    try {
      if (trouble_.is_nil()) (*sink_)(printed.fd, printed.bytes);
    } catch (...) {
      trouble_ = detail::frame_of_current();
      add_note(trouble_, "in on_output");
    }
  }

  Ledger& ledger_;
  std::shared_ptr<const OutputSink> sink_;
  std::shared_ptr<Observation> observation_;
  Printer printer_;
  Value trouble_;  // What the program's own code threw.
};

// Sends a call whose result goes into `slot`.
void submit_to(Slot& slot, const Settings& settings, const detail::Site& site,
               const detail::Packed& arguments, const std::shared_ptr<Observation>& observation) {
  const std::shared_ptr<Session>& session = slot.handle->session();
  const auto submission = std::make_shared<Submission>(session->ledger(), settings, observation);
  Request request{.name = site.name, .arguments = arguments, .span = span_of(observation)};
  request.target = &slot;
  request.site = wire::valid_utf8(fmt::format("{}:{}", site.file, site.line));
  request.ends_here = observation || settings.sink || settings.cancellation ||
                      seconds_from_now(settings.timeout) != never;
  request.on_end = [submission](Call& call, const Delivery& one) { submission->take(call, one); };
  const Exchange sent(session, settings, std::move(request));
}

// A ref's own traffic is not bound by the options of the call that made it.
Settings own_settings() { return {.own = true}; }

// `wait` takes a deadline, and says whether `what` was ready by then.
template <class Wait>
void await_ready(Session& session, std::string_view what, double timeout, const Wait& wait) {
  session.refuse_if_inherited();
  // The pump ends submitted calls, so it cannot wait for one.
  if (wait(session.on_pump() ? Clock::now() : seconds_from_now(timeout))) return;
  if (session.on_pump())
    throw std::logic_error(
        "a hook of a submitted or asynchronous call cannot wait for submitted calls");
  throw wire::Failure(wire::own_error(
      "DeadlineExceeded", fmt::format("{} not ready after {} s; the calls go on", what, timeout),
      {{"timeout", timeout}}));
}

void await_job(Session& session, const Job& job, double timeout) {
  await_ready(session, "the ref is", timeout,
              [&](Time deadline) { return session.ledger().wait(job, deadline); });
}

// Lets a result pass, and keeps an error.
struct Fetched {
  tw_reply reply;
  Value error{};

  static void done(void* self, const tw_value* error, const tw_value* result) {
    auto& fetched = *static_cast<Fetched*>(self);
    if (!error) return fetched.reply.done(fetched.reply.self, nullptr, result);
    fetched.error = detail::to_value(*error);
  }
};

void fetch_value(Slot& slot, double timeout, tw_reply reply) {
  const std::shared_ptr<Session>& session = slot.handle->session();
  session->refuse_if_inherited();
  Ledger& ledger = session->ledger();
  const std::shared_ptr<Job> writer = ledger.writer_of(slot);
  // Where it can, the request follows the writer without waiting, which saves a round trip.
  if (writer->ends_here || seconds_from_now(timeout) != never || session->on_pump())
    await_job(*session, *writer, timeout);
  ledger.refuse_if_failed(slot, *writer);

  detail::Arena arena;
  const tw_value ref = detail::ref_view(&slot, false, arena);
  const detail::Packed arguments{detail::items_view(TW_LIST, &ref, 1),
                                 detail::items_view(TW_MAP, nullptr, 0)};
  Fetched fetched{reply};
  std::exception_ptr failure;
  try {
    Exchange(session, own_settings(),
             {.name = value_function, .arguments = arguments, .patient = true})
        .next({&fetched, Fetched::done});
  } catch (const TransportError&) {
    failure = std::current_exception();
  }
  // The writer's own failure says more than that of the fetch.
  ledger.wait(*writer, never);
  if (failure || !fetched.error.is_nil()) ledger.refuse_if_failed(slot, *writer);
  if (failure) std::rethrow_exception(failure);
  if (!fetched.error.is_nil()) throw wire::Failure(std::move(fetched.error));
}

// The list of the failures, unless the first is the loss of the link.
Value unreported(Ledger& ledger) {
  std::vector<Fault> faults = ledger.take_unreported();
  if (faults.empty()) return Value::List{};
  if (const Fault& first = faults.front(); first.lost) {
    // A TransportError has only its text to carry the rest.
    std::string text = first.error["message"].text();
    for (const Value& note : first.error["notes"].items()) text += '\n' + note.text();
    for (const Fault& other : std::span(faults).subspan(1))
      text += "\nAnother submitted call failed: " + detail::render_error(other.error);
    throw TransportError(text, first.may_have_run);
  }
  const std::size_t others = faults.size() - 1;
  for (std::size_t i = 1; i <= std::min(others, most_others_in_a_note); ++i)
    add_note(faults.front().error,
             fmt::format("Other failure {} of {}: {}", i, others, headline(faults[i].error)));
  Value::List errors;
  errors.reserve(faults.size());
  for (Fault& fault : faults) errors.push_back(std::move(fault.error));
  return errors;
}

}  // namespace

Slot::~Slot() {
  if (number != 0) handle->session()->notify(link, "tw.drop", {number});
}

}  // namespace sdk

void Ref::fetch(double timeout, tw_reply reply) const {
  sdk::check_seconds("timeout", timeout);
  sdk::replying(reply, [&] { sdk::fetch_value(*state_, timeout, reply); });
}

void Ref::await(double timeout, tw_reply reply) const {
  sdk::check_seconds("timeout", timeout);
  sdk::confirming(reply, [&] {
    sdk::Session& session = *state_->handle->session();
    session.refuse_if_inherited();
    const auto writer = session.ledger().writer_of(*state_);
    sdk::await_job(session, *writer, timeout);
    session.ledger().report(*writer);
  });
}

bool Ref::done() const {
  sdk::Session& session = *state_->handle->session();
  session.refuse_if_inherited();
  return session.ledger().wait(*session.ledger().writer_of(*state_), sdk::Clock::now());
}

void Ref::cancel() const {
  sdk::Session& session = *state_->handle->session();
  session.refuse_if_inherited();
  if (const auto call = session.ledger().give_up(*state_)) session.ask_to_cancel(*call);
}

void Ref::assign(const detail::Packed& value, const char* file, int line, tw_reply reply) const {
  sdk::confirming(reply, [&] {
    sdk::submit_to(*state_, sdk::own_settings(), {sdk::value_function, file, line}, value, nullptr);
  });
}

std::shared_ptr<sdk::Slot> Board::launch(std::string_view name, const char* file, int line,
                                         const detail::Packed& arguments, tw_reply reply) const {
  auto slot = std::make_shared<sdk::Slot>(handle_, *handle_->session());
  sdk::confirming(reply, [&] {
    const auto observation = handle_->observe(name, arguments);
    sdk::failing(observation, [&] {
      sdk::submit_to(*slot, handle_->settings, {name, file, line}, arguments, observation);
    });
  });
  return slot;
}

void Board::await_all(double timeout, tw_reply reply) const {
  sdk::check_seconds("timeout", timeout);
  sdk::replying(reply, [&] {
    sdk::Ledger& ledger = handle_->session()->ledger();
    sdk::await_ready(*handle_->session(), "submitted calls are", timeout,
                     [&](sdk::Time deadline) { return ledger.wait_all(deadline); });
    sdk::reply_value(sdk::unreported(ledger), reply);
  });
}

}  // namespace tracewire
