// The library's side of tracewire/client.hpp: connecting, and the calls that bring a result back.
#include <fmt/core.h>
#include <tracewire/client.hpp>

#include "client/cpp/handle.hpp"
#include "host/signature.hpp"
#include "wire/error.hpp"

namespace tracewire {
namespace sdk {
namespace {

constexpr std::string_view time_settings[] = {"number", "repeat",      "min_repeat_ms",
                                              "warmup", "cooldown_ms", "flush_cache"};

// In a forked child, the link is the parent's and the threads are gone.
void leave_alone(const std::shared_ptr<Session>& session) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<std::shared_ptr<Session>>;
  const std::lock_guard lock(mutex);
  kept->push_back(session);
}

// Passes a call's replies on, after the hooks that they are due.
struct Observed {
  Observation& observation;
  tw_reply reply;
  bool items;

  static void done(void* self, const tw_value* error, const tw_value* result) {
    const auto& observed = *static_cast<Observed*>(self);
    Value failure = error ? detail::to_value(*error) : Value();
    if (error) observed.observation.failed(failure);
    if (!error && !observed.items) failure = observed.observation.after(*result);
    if (!failure.is_nil()) return reply_error(failure, observed.reply);
    observed.reply.done(observed.reply.self, nullptr, result);
  }
};

// `work` takes the reply to use.
template <class Work>
void observing(const std::shared_ptr<Observation>& observation, tw_reply reply, const Work& work,
               bool items = false) {
  if (!observation) return work(reply);
  Observed observed{*observation, reply, items};
  failing(observation, [&] { work(tw_reply{&observed, Observed::done}); });
}

void run_call(const Handle& handle, Request request, tw_reply reply) {
  replying(reply, [&] {
    const auto observation = handle.observe(request.name, request.arguments);
    request.span = span_of(observation);
    request.blocking = true;
    observing(observation, reply, [&](tw_reply to) {
      Exchange(handle.session(), handle.settings, std::move(request)).next(to);
    });
  });
}

template <class Work>
void finishing(detail::Pending& pending, const std::shared_ptr<Observation>& observation,
               const Work& work) {
  std::exception_ptr failure;
  try {
    replying(pending.reply(), [&] { observing(observation, pending.reply(), work); });
  } catch (...) {
    failure = std::current_exception();
  }
  pending.finish(failure);
}

// Takes the settings of time() out of `kwargs`, and puts the entries of the keyword `kwargs` in.
std::string take_time_settings(tw_value& kwargs, std::vector<tw_value>& entries) {
  Value settings = Value::Map{};
  for (std::size_t i = 0; i < kwargs.size; ++i) {
    const std::string_view key = detail::text_of(detail::key_at(kwargs, i));
    const tw_value& value = detail::value_at(kwargs, i);
    if (std::count(std::begin(time_settings), std::end(time_settings), key) > 0) {
      if (value.kind != TW_NIL) settings.set(key, detail::to_value(value));
    } else if (key == "kwargs" && value.kind == TW_MAP) {
      entries.insert(entries.end(), value.as.items, value.as.items + 2 * std::size_t{value.size});
    } else {
      entries.insert(entries.end(), {detail::key_at(kwargs, i), value});
    }
  }
  kwargs = detail::items_view(TW_MAP, entries.data(), entries.size() / 2);
  return std::string(wire::encode(settings).bytes());
}

DialOptions dial_options(const tw_value& view) {
  const Value options = detail::to_value(view);
  const auto text = [&](std::string_view key) {
    return options[key].is_nil() ? std::nullopt : std::optional(options[key].text());
  };
  return {text("token"), text("ca"), text("workspace")};
}

std::string misfit(const tw_value& type, const tw_value& value, std::string_view function,
                   std::string_view what) {
  try {
    const Value description = Value::Map{{"returns", detail::to_value(type)}};
    host::Signature(std::string(function), description).check_result(value, what);
    return {};
  } catch (const wire::Failure& failure) {
    return failure.what();
  }
}

[[gnu::constructor]] void lend_the_checker() {
  if (!detail::hooks().misfit) detail::hooks().misfit = misfit;
}

class Items final : public detail::ItemSource {
public:
  Items(std::shared_ptr<const Handle> handle, std::string_view name,
        const detail::Packed& arguments)
      : handle_(std::move(handle)), observation_(handle_->observe(name, arguments)) {
    const Request request{
        .name = name, .arguments = arguments, .stream = true, .span = span_of(observation_)};
    failing(observation_, [&] {
      exchange_ = std::make_unique<Exchange>(handle_->session(), handle_->settings, request);
    });
  }
  Items(const Items&) = delete;
  // To leave a stream early is no failure.
  ~Items() override {
    exchange_.reset();
    if (!observation_ || handle_->session()->inherited()) return;
    if (const Value error = observation_->after(detail::nil_view()); !error.is_nil())
      print_unreported("an instrument failed when a stream was left", error);
  }

  bool next(tw_reply reply) override {
    bool replied = true;
    const auto take = [&](tw_reply to) {
      try {
        replied = exchange_->next(to);
      } catch (...) {
        exchange_.reset();  // So that its span stands still.
        throw;
      }
    };
    replying(reply, [&] { observing(observation_, reply, take, true); });
    if (replied || !observation_) return replied;
    const Value error = observation_->after(detail::nil_view());
    if (!error.is_nil()) reply_error(error, reply);
    return !error.is_nil();
  }

private:
  std::shared_ptr<const Handle> handle_;
  std::shared_ptr<Observation> observation_;
  std::unique_ptr<Exchange> exchange_;
};

}  // namespace

Owner::~Owner() {
  if (session->inherited()) {
    leave_alone(session);
    return;
  }
  instruments.forget_borrowed();
  if (!session->on_pump()) session->ledger().wait_all(never);
  try {
    if (instruments.any()) instruments.replace({});
  } catch (const wire::Failure& failure) {
    print_unreported("an instrument failed to exit", failure.error());
  } catch (...) {
    print_unreported("instruments could not exit", detail::frame_of_current());
  }
  session->close();
  session->threads().join();
}

Settings& edit(std::shared_ptr<const Handle>& handle) {
  auto copy = std::make_shared<Handle>(*handle);
  handle = copy;
  return copy->settings;
}

void check_seconds(std::string_view name, double seconds) {
  if (!(seconds >= 0))
    throw std::invalid_argument(fmt::format("{} must be 0 seconds or more, not {}", name, seconds));
}

}  // namespace sdk

Canceller::Canceller() : state_(std::make_shared<sdk::Cancellation>()) {}

void Canceller::cancel() const { state_->cancel(); }

Board::Board(std::string_view url, double timeout, double wait, tw_reply reply)
    : Board(url, timeout, wait, detail::nil_view(), reply) {}

Board::Board(std::string_view url, double timeout, double wait, const tw_value& options,
             tw_reply reply) {
  sdk::check_seconds("timeout", timeout);
  sdk::check_seconds("wait", wait);
  const auto session =
      std::make_shared<sdk::Session>(sdk::Dialer(url, sdk::dial_options(options)), timeout);
  handle_ = std::make_shared<sdk::Handle>(sdk::Handle{std::make_shared<sdk::Owner>(session), {}});
  const sdk::Time last_try = sdk::seconds_from_now(wait);
  sdk::replying(reply, [&] {
    while (true) {
      try {
        session->connected(sdk::never);
        return sdk::reply_value({}, reply);
      } catch (const TransportError& error) {
        const sdk::Time now = sdk::Clock::now();
        if (wait == 0 || session->dialer().hopeless()) throw;
        if (now >= last_try)
          throw TransportError(fmt::format("{} (after trying for {} s)", error.what(), wait));
        std::this_thread::sleep_until(
            std::min<sdk::Time>(now + session->dialer().retry_pause(), last_try));
      }
    }
  });
}

void Board::run(std::string_view name, const detail::Packed& arguments, tw_reply reply) const {
  sdk::run_call(*handle_, {.name = name, .arguments = arguments}, reply);
}

void Board::measure(std::string_view name, const detail::Packed& arguments, tw_reply reply) const {
  detail::Packed rest = arguments;
  std::vector<tw_value> entries;
  std::string settings = sdk::take_time_settings(rest.kwargs, entries);
  sdk::run_call(*handle_, {.name = name, .arguments = rest, .time = std::move(settings)}, reply);
}

void Board::start(std::string_view name, const detail::Packed& arguments,
                  std::unique_ptr<detail::Pending> pending) const {
  const std::shared_ptr<detail::Pending> shared = std::move(pending);
  std::shared_ptr<sdk::Observation> observation;
  try {
    observation = handle_->observe(name, arguments);
    sdk::Request request{.name = name, .arguments = arguments, .span = sdk::span_of(observation)};
    request.on_end = [shared, observation, session = handle_->session().get()](
                         sdk::Call& call, sdk::Delivery ending) {
      sdk::finishing(*shared, observation,
                     [&](tw_reply to) { sdk::conclude(*session, call, std::move(ending), to); });
    };
    request.bare = !observation;
    sdk::Exchange sent(handle_->session(), handle_->settings, std::move(request));
    if (sent.left_to_pump()) return;
    handle_->session()->threads().start(
        [shared, observation,
         exchange = std::make_shared<sdk::Exchange>(std::move(sent))]() mutable {
          sdk::finishing(*shared, observation,
                         [&](tw_reply to) { std::exchange(exchange, nullptr)->next(to); });
        });
  } catch (...) {
    sdk::finishing(*shared, observation, [](tw_reply) { throw; });
  }
}

std::unique_ptr<detail::ItemSource> Board::open_stream(std::string_view name,
                                                       const detail::Packed& arguments,
                                                       tw_reply reply) const {
  std::unique_ptr<detail::ItemSource> items;
  sdk::confirming(reply, [&] { items = std::make_unique<sdk::Items>(handle_, name, arguments); });
  return items;
}

Board Board::load(std::string_view remote, tw_reply reply) const {
  Board bound = *this;
  sdk::replying(reply, [&] {
    std::shared_ptr<sdk::Link> link;
    const Value loaded =
        sdk::ask(handle_->session(), own().handle_->settings, "tw.load_module", {remote}, &link);
    handle_->owner->instruments.describe_module(link, loaded["functions"]);
    handle_->session()->note_module(loaded["name"].text(), link);
    sdk::edit(bound.handle_).home = link;
    sdk::reply_value(loaded, reply);
  });
  return bound;  // NOLINT(performance-no-automatic-move): it has no move.
}

void Board::close() const { handle_->session()->close(); }

Board Board::own() const {
  Board board = *this;
  sdk::edit(board.handle_).own = true;
  return board;
}

void Board::set_timeout(double seconds) {
  sdk::check_seconds("timeout", seconds);
  sdk::edit(handle_).timeout = seconds;
}

void Board::set_output(bool wanted, const std::function<void(int, std::string_view)>& sink) {
  sdk::Settings& settings = sdk::edit(handle_);
  settings.output = wanted;
  if (sink) settings.sink = std::make_shared<sdk::OutputSink>(sink);
}

void Board::set_canceller(const Canceller& canceller) {
  sdk::edit(handle_).cancellation = canceller.state_;
}

}  // namespace tracewire
