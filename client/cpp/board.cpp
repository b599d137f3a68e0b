// The library's side of tracewire/client.hpp. Error frames leave it as replies, so that the
// program's own copy of the headers chooses and makes the exception.
#include <fmt/core.h>
#include <tracewire/client.hpp>

#include "client/cpp/exchange.hpp"
#include "host/signature.hpp"
#include "wire/error.hpp"

namespace tracewire {
namespace sdk {
namespace {

constexpr std::chrono::milliseconds retry_pause{100};

// Closes the session once no board or stream uses it.
struct Owner {
  explicit Owner(std::shared_ptr<Session> session) : session(std::move(session)) {}
  Owner(const Owner&) = delete;
  ~Owner() {
    if (session->inherited()) {
      leave_alone(session);
    } else {
      session->close();
      session->threads().join();
    }
  }

  // In a forked child, the link is the parent's and the threads are gone.
  static void leave_alone(const std::shared_ptr<Session>& session) {
    static std::mutex mutex;
    static auto* const kept = new std::vector<std::shared_ptr<Session>>;
    const std::lock_guard lock(mutex);
    kept->push_back(session);
  }

  const std::shared_ptr<Session> session;
};

template <class Work>
void replying(tw_reply reply, const Work& work) {
  try {
    work();
  } catch (const wire::Failure& failure) {
    reply_error(failure.error(), reply);
  }
}

template <class Work>
void finishing(detail::Pending& pending, const Work& work) {
  std::exception_ptr failure;
  try {
    replying(pending.reply(), work);
  } catch (...) {
    failure = std::current_exception();
  }
  pending.finish(failure);
}

void reply_nil(tw_reply reply) {
  const tw_value nil = detail::nil_view();
  reply.done(reply.self, nullptr, &nil);
}

void check_seconds(std::string_view name, double seconds) {
  if (!(seconds >= 0))
    throw std::invalid_argument(fmt::format("{} must be 0 seconds or more, not {}", name, seconds));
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

}  // namespace

struct Handle {
  std::shared_ptr<const Owner> owner;
  Settings settings;

  [[nodiscard]] const std::shared_ptr<Session>& session() const { return owner->session; }
};

namespace {

class Items final : public detail::ItemSource {
public:
  Items(std::shared_ptr<const Handle> handle, std::string_view name,
        const detail::Packed& arguments)
      : handle_(std::move(handle)),
        exchange_(handle_->session(), handle_->settings, name, arguments, true) {}

  bool next(tw_reply reply) override {
    bool replied = true;
    replying(reply, [&] { replied = exchange_.next(reply); });
    return replied;
  }

private:
  std::shared_ptr<const Handle> handle_;
  Exchange exchange_;
};

// Handles are shared between threads, so a change makes a new one.
Settings& edit(std::shared_ptr<const Handle>& handle) {
  auto copy = std::make_shared<Handle>(*handle);
  handle = copy;
  return copy->settings;
}

}  // namespace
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
        return sdk::reply_nil(reply);
      } catch (const TransportError& error) {
        const sdk::Time now = sdk::Clock::now();
        if (wait == 0) throw;
        if (now >= last_try)
          throw TransportError(fmt::format("{} (after trying for {} s)", error.what(), wait));
        std::this_thread::sleep_until(std::min<sdk::Time>(now + sdk::retry_pause, last_try));
      }
    }
  });
}

void Board::run(std::string_view name, const detail::Packed& arguments, tw_reply reply) const {
  sdk::replying(reply, [&] {
    sdk::Exchange(handle_->session(), handle_->settings, name, arguments, false).next(reply);
  });
}

void Board::start(std::string_view name, const detail::Packed& arguments,
                  std::unique_ptr<detail::Pending> pending) const {
  const std::shared_ptr<detail::Pending> shared = std::move(pending);
  try {
    auto exchange = std::make_shared<sdk::Exchange>(
        handle_->session(), handle_->settings, name, arguments, false,
        [shared](sdk::Call& call, sdk::Delivery ending) {
          sdk::finishing(*shared, [&] { sdk::conclude(call, std::move(ending), shared->reply()); });
        });
    if (exchange->left_to_pump()) return;
    handle_->session()->threads().start([shared, exchange = std::move(exchange)] {
      sdk::finishing(*shared, [&] { exchange->next(shared->reply()); });
    });
  } catch (...) {
    sdk::finishing(*shared, [] { throw; });
  }
}

std::unique_ptr<detail::ItemSource> Board::open_stream(std::string_view name,
                                                       const detail::Packed& arguments,
                                                       tw_reply reply) const {
  std::unique_ptr<detail::ItemSource> items;
  sdk::replying(reply, [&] {
    items = std::make_unique<sdk::Items>(handle_, name, arguments);
    sdk::reply_nil(reply);
  });
  return items;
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
