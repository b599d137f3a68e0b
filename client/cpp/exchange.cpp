#include "client/cpp/exchange.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>

#include "wire/error.hpp"
#include "wire/extension.hpp"

namespace tracewire::sdk {
namespace {

// The daemon's DeadlineExceeded has the handler's stack, so it is worth this wait.
constexpr double grace_seconds = 1;
constexpr std::size_t envelope_bytes = 96;  // The most that a request adds to its name and values.
constexpr std::size_t bytes_per_listed_ref = 18;  // In `refs` and in `changes`.

// A callback that this thread is running.
struct Serving {
  Serving(const Session& session, Call& call, wire::Id request)
      : session(session), call(call), request(request), outer(std::exchange(innermost, this)) {}
  Serving(const Serving&) = delete;
  ~Serving() { innermost = outer; }

  static inline thread_local const Serving* innermost = nullptr;
  const Session& session;
  Call& call;
  wire::Id request;
  const Serving* outer;
};

// A call from inside a callback belongs to its chain, so the worker that waits will serve it.
std::optional<wire::Id> parent_on(const std::shared_ptr<Link>& link) {
  for (const Serving* serving = Serving::innermost; serving; serving = serving->outer)
    if (serving->call.link == link) return serving->request;
  return std::nullopt;
}

// The codec's refusals lack the name of the function.
template <class Work>
auto naming(const Call& call, const Work& work) {
  try {
    return work();
  } catch (const wire::Failure& failure) {
    throw wire::Failure(wire::prefixed(call.name + ": ", failure.error()));
  }
}

// Only a limit below the size at which chunks start can stop a value that the codec let through.
void check_unchunked(const wire::Buffer& body, std::size_t name_bytes, const wire::Limits& limits) {
  if (body.size() <= wire::chunk_bytes &&
      body.size() + name_bytes + envelope_bytes > limits.max_message_bytes)
    throw wire::Failure(wire::limit_error(
        fmt::format("a message with {} bytes of values is too large to send", body.size()),
        "max_message_bytes", limits.max_message_bytes));
}

TransportError lost_with_its_link(const Call& call, const Session& session, std::string_view what) {
  return TransportError(
      fmt::format("{}: {} was lost with an earlier connection to {}; the call did not run",
                  call.name, what, session.url()));
}

// Notes each ref among the arguments in the call's job.
class RefNumbers {
public:
  RefNumbers(const Session& session, Call& call) : session_(session), call_(call) {}

  std::uint64_t operator()(const tw_value& view) {
    auto* slot = static_cast<Slot*>(view.as.object->self);
    if (&slot->session != &session_)
      throw wire::Refusal{"the ref belongs to another connection; pass its result() instead"};
    if (slot->link.lock() != call_.link) throw lost_with_its_link(call_, session_, "the ref");
    if (!call_.job) call_.job = std::make_shared<Job>();
    auto& uses = call_.job->uses;
    const auto [place, added] = places_.try_emplace(slot, uses.size());
    bool& changed = (added ? uses.emplace_back(slot, false) : uses[place->second]).second;
    if (view.size != 0 && std::exchange(changed, true))
      throw wire::Refusal{"a ref can be marked as inout only once in a call"};
    return slot->number;
  }

private:
  const Session& session_;
  Call& call_;
  std::map<const Slot*, std::size_t> places_;
};

wire::Buffer encode_request(const Session& session, Call& call, const Request& request,
                            wire::Gaps& gaps) {
  return naming(call, [&] {
    const wire::Limits& limits = call.link->limits();
    RefNumbers numbers(session, call);
    // Inside a callback, the program's next one may run during the wait, and change them.
    const bool steady = request.blocking && !Serving::innermost;
    wire::Buffer body = wire::encode_arguments(request.arguments.args, request.arguments.kwargs,
                                               {.limits = limits,
                                                .callbacks = &call.callbacks,
                                                .ref = std::ref(numbers),
                                                .gaps = steady ? &gaps : nullptr});
    if (request.target && !call.callbacks.empty())
      throw wire::Failure(wire::own_error(
          "ArgumentError", "a submitted call takes no callbacks; use call() or call_async()"));
    const std::size_t refs = call.job ? call.job->uses.size() : 0;
    check_unchunked(
        body,
        call.name.size() + request.site.size() + request.time.size() + refs * bytes_per_listed_ref,
        limits);
    return body;
  });
}

// A daemon whose hello lists no methods would ignore the options that these features need.
void refuse_if_too_old(const Session& session, const Call& call, const Settings& settings,
                       const Request& request) {
  const char* feature = request.target                                ? "refs"
                        : !request.time.empty()                       ? "time()"
                        : request.span                                ? "Timing"
                        : settings.own && call.name != "tw.functions" ? "this call"
                                                                      : nullptr;
  if (!feature || !call.link->hello()["methods"].is_nil()) return;
  throw wire::Failure(wire::own_error(
      "NoSuchFunction",
      fmt::format("{}: the daemon at {} is too old for {}; upgrade tracewired there", call.name,
                  session.url(), feature)));
}

// All of a call that does not depend on its arguments or the time.
std::shared_ptr<Call> prepare(Session& session, const Settings& settings, const Request& request,
                              Time deadline) {
  auto call = std::make_shared<Call>();
  call->name = request.name;
  call->link = link_for(session, request.name, deadline);
  refuse_if_too_old(session, *call, settings, request);
  if (settings.home ? settings.home->lock() != call->link
                    : session.lost_module(request.name, call->link))
    throw lost_with_its_link(*call, session, "the module");
  call->options = {.parent = parent_on(call->link),
                   .stream = request.stream,
                   .output = settings.output,
                   .trace = request.span != nullptr,
                   .site = request.site,
                   .time = request.time};
  call->span = request.span;
  if (request.patient) call->patience = Call::Patience::some;
  if (Slot* target = request.target) {
    if (target->number != 0 && target->link.lock() != call->link)
      throw lost_with_its_link(*call, session, "the ref");
    call->patience = Call::Patience::modest;
    call->job = std::make_shared<Job>();
    call->job->target = target;
    call->job->ends_here = request.ends_here;
  }
  return call;
}

// A callback's reply, as bytes.
struct Encoded {
  const wire::Limits& limits;
  wire::Buffer result{};
  wire::Buffer error{};

  static void done(void* self, const tw_value* error, const tw_value* result) noexcept {
    auto& encoded = *static_cast<Encoded*>(self);
    try {
      if (error) {
        encoded.error = wire::encode_error(*error);
      } else {
        encoded.result =
            wire::encode_result(*result, {.limits = encoded.limits}, "callback: result");
        check_unchunked(encoded.result, 0, encoded.limits);
      }
    } catch (const wire::Failure& failure) {
      encoded.error = wire::encode_error(failure.error());
    } catch (const std::bad_alloc&) {
      encoded.error = wire::encode_error(
          wire::own_error("LimitExceeded", "callback: the client has no memory for the result"));
    }
  }
};

// The length of `text` without a last character that is not complete yet.
std::size_t complete_length(std::string_view text) {
  for (std::size_t back = 1; back <= 3 && back <= text.size(); ++back) {
    const auto byte = static_cast<unsigned char>(text[text.size() - back]);
    const std::size_t needed = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc0 ? 2 : 1;
    if ((byte & 0xc0U) != 0x80) return needed > back ? text.size() - back : text.size();
  }
  return text.size();
}

void show(bool is_stdout, std::string_view bytes) {
  if (bytes.empty()) return;
  const std::string text = detail::printable(bytes);
  std::FILE* file = is_stdout ? stdout : stderr;
  std::fwrite(text.data(), 1, text.size(), file);
  std::fflush(file);
}

}  // namespace

void Cancellation::cancel() {
  std::unique_lock lock(mutex_);
  cancelled_ = true;
  const auto watched = std::exchange(watched_, {});
  lock.unlock();
  for (const auto& [key, entry] : watched) {
    const auto session = entry.first.lock();
    const auto call = entry.second.lock();
    if (session && call) session->cancel(*call);
  }
}

bool Cancellation::cancelled() {
  const std::lock_guard lock(mutex_);
  return cancelled_;
}

void Cancellation::watch(const std::shared_ptr<Session>& session,
                         const std::shared_ptr<Call>& call) {
  call->ticket.reset(call.get(), [self = shared_from_this()](const void* key) {
    const std::lock_guard lock(self->mutex_);
    self->watched_.erase(key);
  });
  std::unique_lock lock(mutex_);
  if (!cancelled_) {
    watched_[call.get()] = {session, call};
    return;
  }
  lock.unlock();
  session->cancel(*call);
}

Printer::~Printer() {
  show(true, unfinished_[0]);
  show(false, unfinished_[1]);
}

void Printer::print(int fd, std::string_view bytes) {
  std::string& text = unfinished_[fd == 1 ? 0 : 1].append(bytes);
  const std::size_t length = complete_length(text);
  show(fd == 1, std::string_view(text).substr(0, length));
  text.erase(0, length);
}

Exchange::Exchange(std::shared_ptr<Session> session, const Settings& settings, Request request)
    : session_(std::move(session)), sink_(settings.sink) {
  const std::string_view name = request.name;
  session_->refuse_if_inherited();
  wire::check_name(name);
  if (settings.cancellation && settings.cancellation->cancelled())
    throw wire::Failure(wire::own_error("Cancelled", fmt::format("{}: the caller gave up", name)));
  const Time deadline = seconds_from_now(settings.timeout);

  // The link may be lost while the arguments are encoded. That earns one more try.
  for (int tries = 0; tries < 2; ++tries) {
    auto call = prepare(*session_, settings, request, deadline);
    wire::Gaps gaps;
    wire::Buffer body = encode_request(*session_, *call, request, gaps);
    if (deadline != never) {
      // In whole milliseconds spent, so that an error usually names the caller's own figure.
      const double left = std::chrono::duration<double>(deadline - Clock::now()).count();
      const double spent = std::max(std::floor((settings.timeout - left) * 1e3) / 1e3, 0.0);
      call->timeout = settings.timeout;
      call->options.timeout = std::max(settings.timeout - spent, 0.0);
      call->give_up = seconds_from_now(std::max(left, 0.0) + grace_seconds);
    }
    const bool pumped = request.on_end && (request.target || !call->interactive());
    if (pumped) call->on_end = std::move(request.on_end);
    call->bare = pumped && request.bare;
    if (!session_->send(call, std::move(body), std::move(gaps))) {
      if (pumped) request.on_end = std::move(call->on_end);
      continue;
    }
    try {
      if (settings.cancellation) settings.cancellation->watch(session_, call);
    } catch (const std::bad_alloc&) {
      session_->cancel(*call);  // It may still be reading the arguments.
      throw;
    }
    if (!pumped) call_ = std::move(call);
    return;
  }
  throw TransportError(fmt::format("{}: the connection to {} keeps closing; the call did not run",
                                   name, session_->url()));
}

Exchange::~Exchange() {
  if (!call_ || concluded_ || session_->inherited()) return;
  session_->cancel(*call_);
  if (call_->job) session_->ledger().succeed(*call_);  // Only the board knows how it went.
}

bool Exchange::next(tw_reply reply) {
  session_->refuse_if_inherited();
  std::vector<Call*> outer;
  for (const Serving* serving = Serving::innermost; serving; serving = serving->outer)
    if (&serving->session == session_.get()) outer.push_back(&serving->call);

  while (true) {
    auto [owner, delivery] = session_->await(*call_, outer);
    if (const auto* printed = std::get_if<Printed>(&delivery)) {
      sink_ ? (*sink_)(printed->fd, printed->bytes) : printer_.print(printed->fd, printed->bytes);
    } else if (auto* request = std::get_if<wire::Incoming>(&delivery)) {
      if (request->name == "tw.item") {
        take_item(std::move(*request), reply);
        return true;
      }
      run_callback(*owner, std::move(*request));
    } else {
      concluded_ = true;
      const auto* answer = std::get_if<wire::Answer>(&delivery);
      if (call_->options.stream && answer && answer->error.empty()) {
        if (call_->job) session_->ledger().succeed(*call_);
        return false;
      }
      conclude(*session_, *call_, std::move(delivery), reply);
      return true;
    }
  }
}

void Exchange::take_item(wire::Incoming request, tw_reply reply) {
  session_->answer(*call_, request.id, wire::Buffer(wire::encoded_nil), {});
  const wire::Document document = naming(*call_, [&] {
    wire::Document item = wire::decode_arguments(std::move(request.arguments),
                                                 {.limits = call_->link->incoming_limits()});
    if (item.root.as.items[0].size != 1)
      throw wire::Failure(wire::own_error("ReturnError", "an item is exactly one value"));
    return item;
  });
  reply.done(reply.self, nullptr, document.root.as.items[0].as.items);
}

void Exchange::run_callback(Call& owner, wire::Incoming request) {
  Encoded encoded{owner.link->limits()};
  try {
    const wire::Document document = wire::decode_arguments(
        std::move(request.arguments), {.limits = owner.link->incoming_limits()});
    const tw_value& all = document.root.as.items[0];
    if (all.size == 0 || all.as.items[0].kind != TW_INT ||
        all.as.items[0].as.natural >= owner.callbacks.size())
      throw wire::Failure(wire::own_error("ArgumentError", "the call has no such callback"));
    const tw_callback& callback = owner.callbacks[all.as.items[0].as.natural];
    const tw_value args = detail::items_view(TW_LIST, all.as.items + 1, all.size - 1);
    const Serving serving(*session_, owner, request.id);
    callback.call(callback.self, &args, &document.root.as.items[1], {&encoded, Encoded::done});
  } catch (const wire::Failure& failure) {
    encoded.error = wire::encode_error(wire::prefixed("callback: ", failure.error()));
  }
  session_->answer(owner, request.id, std::move(encoded.result), encoded.error);
}

void conclude(Session& session, const Call& call, Delivery ending, tw_reply reply) {
  if (const auto* lost = std::get_if<TransportError>(&ending)) {
    if (call.job) session.ledger().lose(call, *lost);
    throw TransportError(lost->what(), lost->may_have_run());
  }
  auto& answer = std::get<wire::Answer>(ending);
  if (!answer.error.empty()) {
    const Value error = wire::decode_error(answer.error.bytes());
    if (call.job) session.ledger().fail(call, error);
    // Replied, not thrown, since one throw costs more than the rest of a failing call.
    return reply_error(error, reply);
  }
  if (call.job) session.ledger().succeed(call);
  const wire::Document document = naming(call, [&] {
    return wire::decode_result(std::move(answer.result), {.limits = call.link->incoming_limits()});
  });
  reply.done(reply.self, nullptr, &document.root);
}

std::shared_ptr<Link> link_for(Session& session, std::string_view name, Time deadline) {
  try {
    return session.connected(deadline);
  } catch (const TransportError& error) {
    throw TransportError(fmt::format("{}: {}; the call did not run", name, error.what()));
  }
}

Value ask(const std::shared_ptr<Session>& session, const Settings& settings, std::string_view name,
          const Value::List& args, std::shared_ptr<Link>* link) {
  detail::Arena arena;
  const Value list = args;
  const detail::Packed arguments{detail::to_view(list, arena),
                                 detail::items_view(TW_MAP, nullptr, 0)};
  Exchange exchange(session, settings, {.name = name, .arguments = arguments});
  if (link) *link = exchange.link();
  Taken taken;
  exchange.next(taken.reply());
  if (!taken.error.is_nil()) throw wire::Failure(std::move(taken.error));
  return std::move(taken.result);
}

}  // namespace tracewire::sdk
