#include "client/cpp/session.hpp"

#include <fmt/core.h>

#include <sys/eventfd.h>

#include "wire/error.hpp"

namespace tracewire::sdk {
namespace {

constexpr std::string_view closed_reason = "the board was closed";
constexpr std::int64_t default_calls_in_flight = 16384;
constexpr std::int64_t default_queued_bytes = std::int64_t{256} << 20U;
constexpr std::uint64_t most_calls_left_to_others = 64;

// How many forks lie before this process. Cheaper to ask on every call than its id.
unsigned generation() {
  static std::atomic<unsigned> forks = 0;
  [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

}  // namespace

Session::Session(Dialer dialer, double connect_seconds)
    : dialer_(std::move(dialer)),
      url_text_(dialer_.text()),
      connect_seconds_(connect_seconds),
      generation_(generation()),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (doorbell_.get() < 0)
    throw TransportError(fmt::format("cannot connect to {}: {}", url_text_, error_text(errno)));
}

bool Session::inherited() const { return generation_ != generation(); }

void Session::refuse_if_inherited() const {
  if (inherited())
    throw TransportError(fmt::format(
        "the connection to {} belongs to the parent process; connect again after fork()",
        url_text_));
}

std::shared_ptr<Link> Session::connected(Time deadline) {
  Lock lock(mutex_);
  // A link that closed while no one was reading must not cost this call.
  const bool in_use = left_unwritten_ > 0 || (link_ && link_->just_heard());
  if (!reader_ && !in_use) exchange(reads_to_catch_up);
  if (holds_ > 0 && !closed_ && (!link_ || link_ != held_.lock()))
    throw TransportError(fmt::format("the reservation was lost with its connection to {}: {}",
                                     url_text_, last_loss_));
  if (link_) return link_;

  deadline = std::min(deadline, seconds_from_now(connect_seconds_));
  const auto refusal = [this](std::string_view reason) {
    return TransportError(fmt::format("cannot connect to {}: {}", url_text_, reason));
  };
  while (connecting_ && !closed_) {
    if (Clock::now() >= deadline) throw refusal(error_text(ETIMEDOUT));
    sleep_until(connect_ended_, lock, deadline);
  }
  if (!link_ && !closed_) {
    connecting_ = true;
    lock.unlock();
    std::shared_ptr<Link> link;
    std::exception_ptr failure;
    try {
      link = dialer_.connect(deadline);
    } catch (const TransportError& error) {
      failure = std::make_exception_ptr(refusal(error.what()));
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    connecting_ = false;
    connect_ended_.notify_all();
    if (failure) std::rethrow_exception(failure);
    if (closed_) throw refusal(closed_reason);
    link_ = std::move(link);
    exchange(0);  // What came behind the hello's answer is already out of poll()'s sight.
    if (!link_) throw refusal(last_loss_);
  }
  if (!link_) throw refusal(closed_reason);
  return link_;
}

bool Session::send(const std::shared_ptr<Call>& call, wire::Buffer arguments, wire::Gaps gaps) {
  Lock lock(mutex_);
  call->argument_bytes = arguments.size();
  if (call->patience != Call::Patience::none) await_room(lock, *call);
  if (call->link != link_) return false;
  const bool unattended = call->options.stream && arguments.size() > wire::chunk_bytes;
  if (call->on_end || call->interactive()) {
    const bool watching = pumped_ > 0 || expecting_until_ != never;
    rouse_pump(unattended || (call->on_end && (!watching || call->give_up < pump_deadline())));
  }
  if (call->job) ledger_.open(call);
  argument_bytes_ += call->argument_bytes;
  call->written_before = link_->bytes_written();
  call->id =
      link_->endpoint().request(call->name, std::move(arguments), call->options, std::move(gaps));
  calls_.emplace(call->id, call);
  if (call->on_end) ++pumped_;
  if (call->on_end && call->give_up != never) pumped_timed_.emplace(call->give_up, call.get());
  write_or_leave(*call);
  return true;
}

std::pair<Call*, Delivery> Session::await(Call& call, std::span<Call* const> outer) {
  Lock lock(mutex_);
  Sleeper sleeper;
  const auto leave = [&](Call& owner, Delivery delivery) {
    call.sleeper = nullptr;
    for (Call* other : outer) other->sleeper = nullptr;
    hand_over();
    return std::pair(&owner, std::move(delivery));
  };
  call.sleeper = &sleeper;
  for (Call* other : outer) other->sleeper = &sleeper;
  if (call.inbox.empty() && calls_.size() == 1 && !call.ticket && !reader_ && link_->can_await())
    read_briefly(lock, sleeper);
  while (true) {
    if (!call.ended && call.give_up != never && Clock::now() >= call.give_up) {
      if (!reader_) exchange(reads_to_catch_up);  // The answer may have come while we were away.
      expire(call);
    }
    if (!call.inbox.empty()) return leave(call, call.inbox.take());
    for (Call* other : outer)
      if (auto callback = other->inbox.take_callback()) return leave(*other, std::move(*callback));
    take_turn(lock, sleeper, call.give_up);
  }
}

void Session::answer(const Call& call, wire::Id id, wire::Buffer result,
                     const wire::Buffer& error) {
  const Lock lock(mutex_);
  if (call.link != link_) return;
  if (error.empty()) {
    link_->endpoint().answer(id, std::move(result));
  } else {
    link_->endpoint().fail(id, error);
  }
  flush();
}

void Session::cancel(Call& call) {
  if (inherited()) return;
  const Lock lock(mutex_);
  if (call.ended) return;
  call.inbox = {};
  abandon(call, wire::own_error("Cancelled", call.name + ": the caller gave up"));
}

void Session::ask_to_cancel(const Call& call) {
  const Lock lock(mutex_);
  if (call.ended) return;
  link_->endpoint().cancel(call.id);
  flush();
}

void Session::notify(const std::weak_ptr<Link>& link, std::string_view name,
                     const Value::List& args) noexcept {
  if (inherited()) return;
  const Lock lock(mutex_);
  if (!link_ || link_ != link.lock()) return;
  try {
    link_->endpoint().notify(name, args);
    flush();
    if (link_ && link_->congested()) rouse_pump(true);
  } catch (const std::exception& error) {
    if (link_) lose_link(error.what());
  }
}

void Session::hold(const std::shared_ptr<Link>& link) {
  const Lock lock(mutex_);
  ++holds_;
  held_ = link;
}

void Session::let_go() {
  const Lock lock(mutex_);
  --holds_;
}

bool Session::holding() {
  const Lock lock(mutex_);
  return holds_ > 0;
}

void Session::note_module(const std::string& name, const std::shared_ptr<Link>& link) {
  const Lock lock(mutex_);
  modules_[name] = link;
  has_modules_ = true;
}

bool Session::lost_module(std::string_view function, const std::shared_ptr<Link>& link) {
  if (!has_modules_) return false;
  const Lock lock(mutex_);
  const auto found = modules_.find(function.substr(0, function.find('.')));
  return found != modules_.end() && found->second.lock() != link;
}

void Session::close() {
  if (inherited()) return;
  const Lock lock(mutex_);
  closed_ = true;
  if (link_ && left_unwritten_ > 0) flush();
  if (link_) lose_link(std::string(closed_reason));
  connect_ended_.notify_all();
  wake(&pump_sleeper_);
}

bool Session::has_room(const Call& call) const {
  const Value& limits = call.link->hello()["limits"];
  auto calls =
      static_cast<std::uint64_t>(limits["max_calls_in_flight"].integer(default_calls_in_flight));
  auto bytes = static_cast<std::uint64_t>(limits["max_queued_bytes"].integer(default_queued_bytes));
  if (call.patience == Call::Patience::modest) {
    calls -= std::min(calls / 4, most_calls_left_to_others);
    bytes -= bytes / 4;
  }
  return calls_.empty() ||
         (calls_.size() < calls && argument_bytes_ + call.argument_bytes <= bytes);
}

// The call's timeout starts only once it is sent.
void Session::await_room(Lock& lock, Call& call) {
  if (has_room(call)) return;
  const Time start = Clock::now();
  Sleeper sleeper;
  crowded_.push_back(&sleeper);
  while (call.link == link_ && !has_room(call)) take_turn(lock, sleeper, never);
  std::erase(crowded_, &sleeper);
  hand_over();
  if (call.give_up != never) call.give_up += Clock::now() - start;
}

// Waits for something to happen: in poll() if no other thread is, and else for that thread.
void Session::take_turn(Lock& lock, Sleeper& sleeper, Time until) {
  if (reader_) {
    sleepers_.push_back(&sleeper);
    sleep_until(sleeper, lock, until);
    std::erase(sleepers_, &sleeper);
    return;
  }
  const std::shared_ptr<Link> link = link_;  // Keeps the descriptor open.
  pollfd fds[] = {{link->fd(), static_cast<short>(POLLIN | (link->congested() ? POLLOUT : 0)), 0},
                  {doorbell_.get(), POLLIN, 0}};
  const bool buffered = link->buffered();
  reader_ = &sleeper;
  lock.unlock();
  wait_for(fds, buffered ? Clock::now() : until);
  eventfd_t rings = 0;
  if (fds[1].revents != 0) eventfd_read(doorbell_.get(), &rings);
  lock.lock();
  reader_ = nullptr;
  exchange(buffered || (fds[0].revents & ~POLLOUT) != 0 ? 1 : 0);
}

// A first turn for a lone call, which is likely to be answered at once. It does not hear the
// doorbell.
void Session::read_briefly(Lock& lock, Sleeper& sleeper) {
  const std::shared_ptr<Link> link = link_;
  reader_ = &sleeper;
  lock.unlock();
  link->await_bytes();
  lock.lock();
  reader_ = nullptr;
  exchange(link->buffered() ? 1 : 0);
}

// For a thread that stops taking turns: someone else may have to read now.
void Session::hand_over() {
  if (!reader_ && !sleepers_.empty()) sleepers_.front()->notify_one();
}

void Session::wake(Sleeper* sleeper) {
  if (!sleeper) return;
  if (sleeper == reader_) {
    eventfd_write(doorbell_.get(), 1);
  } else {
    sleeper->notify_one();
  }
}

// Delivers what has come, reading up to `reads` times, and writes what is due. True if bytes came.
bool Session::exchange(int reads) {
  if (!link_) return false;
  int done = 0;
  try {
    for (;; ++done) {
      while (auto event = link_->next()) {
        if (auto* answer = std::get_if<wire::Answer>(&*event)) deliver(std::move(*answer));
        if (auto* request = std::get_if<wire::Incoming>(&*event)) deliver(std::move(*request));
        if (const auto* output = std::get_if<wire::Output>(&*event)) deliver(*output);
        if (const auto* other = std::get_if<wire::Notification>(&*event)) deliver(*other);
        if (const auto* goodbye = std::get_if<wire::Goodbye>(&*event)) deliver(*goodbye);
      }
      if (done == reads || !link_->receive()) break;
    }
    flush();
  } catch (const std::exception& error) {
    lose_link(error.what());
  }
  return done > 0;
}

void Session::flush() {
  left_unwritten_ = 0;
  try {
    const bool was_congested = link_->congested();
    link_->flush();
    if (!link_->congested()) unsent_refusals_ = 0;
    if (link_->congested() && !was_congested) wake(reader_);  // It is not polling for room yet.
  } catch (const std::exception& error) {
    lose_link(error.what());
  }
}

}  // namespace tracewire::sdk
