#include "daemon/direct/lender.hpp"

#include <algorithm>

#include "daemon/service.hpp"
#include "wire/token.hpp"

namespace tracewire::daemon {
namespace {

// A loan costs about as much as it saves on this many calls. After one that served fewer, the
// client needs twice the streak for the next.
constexpr std::uint32_t least_streak = 16;
constexpr std::uint32_t most_doublings = 5;
constexpr Seconds time_to_let_go{10};

bool is_quick_kind(const Call& call, const Peer& worker) {
  return call.callee == &worker && call.tally && call.manner.blocks && !call.tap && !call.silent &&
         call.size < Loan::buffer_bytes / 4 && !call.name.starts_with("tw.") &&
         call.who == call.caller->identity() && Loan::suits(call.options);
}

}  // namespace

Peer* Lender::client() const {
  const auto client = client_.lock();
  return client ? *client : nullptr;
}

bool Lender::may_lend(const Peer& client) const {
  return worker_.may_borrow() && client.link.can_lend() &&
         core_.may_lend(*client.identity(), worker_.service());
}

// A worker of another user is not trusted with a client's socket.
bool WorkerPeer::may_borrow() const {
  return settings_.direct && settings_.user.empty() && has_room(false) &&
         settings_.timeout.value_or(Loan::least_timeout) >= Loan::least_timeout;
}

wire::Id WorkerPeer::lend(Peer& client) {
  if (!alone() && !given_.empty()) return 0;
  introduce(client.identity(), {});
  const wire::Id id = next_id();
  process_.slate().start(id);
  const wire::Buffer args = wire::encode(Value::List{
      Value::Map{{"id", id},
                 {"caller", client.identity()->id},
                 {"typed", client.typed()},
                 {"errors", client.typed() && core_.settings.error_detail >= wire::Detail::source},
                 {"alone", alone()}}});
  if (link.send_with(wire::Notification{"tw.lend", args.bytes()}, client.link)) return id;
  process_.slate().clear(id);
  return 0;
}

void WorkerPeer::take_running(const CallPtr& call, wire::Id id) {
  given_.emplace(id, call);
  call->holder = call->callee = this;
  call->callee_id = id;
  on_uploaded(*call);
}

void WorkerPeer::on_message(const wire::Message& message) {
  lender.before(message);
  Peer::on_message(message);
}

void Lender::note(const Call& call) {
  Peer* const client = call.caller;
  if (!client || !client->is_client() || client->lender) return;
  Peer::Streak& streak = client->streak;
  const auto now = Clock::now();
  // Several workers are quicker than a direct line for a client that has several calls open.
  const bool goes_on = streak.answered == client->answered && now - streak.last < Loan::tick &&
                       is_quick_kind(call, worker_) &&
                       (worker_.alone() || client->open_calls() == 1);
  streak.length = goes_on ? streak.length + 1 : 0;
  streak.answered = client->answered + 1;
  streak.last = now;
  if (streak.length < least_streak << streak.doublings) return;

  streak.length = 0;
  if (stage_ != Stage::none || unreturned_ || !may_lend(*client)) return;
  const std::vector<CallPtr> open = client->all_asked();
  const auto ends_soon = [this](const CallPtr& one) {
    return one->holder == &worker_.service() || is_quick_kind(*one, worker_);
  };
  if (!std::all_of(open.begin(), open.end(), ends_soon)) return;
  stage_ = Stage::draining;
  client_ = client->weak();
  client->lender = this;
  client->link.hold();
  served_ = served_at_tick_ = 0;
  timer_.start(core_.loop, Loan::tick, [this] { tick(); });
}

void Lender::lend_if_drained() {
  Peer* const client = this->client();
  if (stage_ != Stage::draining || !client || client->open_calls() > 0 ||
      client->link.backlog() > 0)
    return;
  const std::string_view begun = client->link.unread();
  if (!may_lend(*client) || client->in_callback() || begun.size() > Loan::buffer_bytes / 2)
    return finish({}, {});

  Loan& loan = slate_.loan;
  begun.copy(loan.in.data(), begun.size());
  loan.read_at = Clock::now().time_since_epoch().count();
  loan.begin(
      Loan::State{0, static_cast<std::uint16_t>(begun.size()), 0, 0, Loan::Phase::idle, false});
  loan.failures_taken = failures_taken_ = 0;
  who_ = client->identity();
  id_ = worker_.lend(*client);
  if (id_ == 0) return finish({}, {});
  client->link.lend();
  stage_ = Stage::lent;
  unreturned_ = true;
  ++core_.direct.loans;
  timer_.start(core_.loop, Loan::tick, [this] { tick(); });
}

std::uint64_t Lender::count() {
  if (stage_ != Stage::lent && stage_ != Stage::recalled) return 0;
  std::uint64_t total = take_failures();
  auto& latencies = slate_.loan.latencies;
  for (std::size_t step = 0; step < latencies.size(); ++step) {
    if (latencies[step].load(std::memory_order_relaxed) == 0) continue;
    const std::uint32_t calls = latencies[step].exchange(0);
    worker_.service().tally().count_timed(step, calls);
    core_.tally.count_timed(step, calls);
    total += calls;
  }
  core_.direct.calls += total;
  served_ += total;
  return total;
}

std::uint64_t Lender::take_failures() {
  Loan& loan = slate_.loan;
  std::uint64_t total = 0;
  for (const std::uint8_t failed = loan.state().failed; failures_taken_ != failed; ++total) {
    // A handler may have written anything here, or still be writing.
    const Loan::Failure failure = loan.failures.at(failures_taken_++ % loan.failures.size());
    try {
      wire::Cursor bytes({failure.name_and_error.data(), failure.name_and_error.size()});
      const std::string_view name = bytes.take(failure.name_bytes);
      const std::string_view error = wire::Cursor(bytes.take(failure.error_bytes)).skip();
      const std::string_view kind = wire::peek_text(error, "kind");
      core_.errors.record(name, wire::Buffer(error), who_);
      core_.tally.count(kind);
      worker_.service().tally().count(kind);
      worker_.service().tally().time(std::chrono::microseconds(failure.microseconds));
    } catch (const wire::Failure& unreadable) {
      core_.errors.record(worker_.service().name(),
                          wire::encode_error(wire::prefixed(
                              "its worker garbled an error's record: ", unreadable.error())),
                          who_);
    }
  }
  loan.failures_taken = failures_taken_;
  return total;
}

void Lender::tick() {
  count();
  if (stage_ == Stage::draining) return finish({}, {});
  if (stage_ == Stage::lent && std::exchange(served_at_tick_, served_) == served_) recall();
  if (stage_ == Stage::none) return;
  if (stage_ == Stage::recalled && Clock::now() - recalled_at_ > time_to_let_go)
    return worker_.replace("it stopped while it was using a client's socket");
  timer_.start(core_.loop, Loan::tick, [this] { tick(); });
}

void Lender::before(const wire::Message& message) {
  const auto* const notification = std::get_if<wire::Notification>(&message);
  if (notification && notification->name == "tw.return") return returned();
  if (stage_ != Stage::lent) return;
  const auto* const response = std::get_if<wire::Response>(&message);
  const auto* const head = std::get_if<wire::ResultHead>(&message);
  const auto* const request = std::get_if<wire::Request>(&message);
  if ((response && response->id == id_) || (head && head->id == id_) ||
      (request && request->options.parent == id_))
    recall();
}

void Lender::recall() {
  if (stage_ == Stage::draining) return finish({}, {});
  if (stage_ != Stage::lent) return;
  stage_ = Stage::recalled;
  recalled_at_ = Clock::now();
  worker_.link.send(wire::Notification{"tw.recall"});
  const Loan::Phase phase = slate_.loan.end().phase;
  if (phase != Loan::Phase::reading && phase != Loan::Phase::writing) settle();
}

void Lender::returned() {
  unreturned_ = false;
  if (stage_ == Stage::draining) return finish({}, {});
  if (stage_ == Stage::none) return;
  slate_.loan.end();
  settle();
}

void Lender::settle() {
  count();
  // A handler may have written anything here.
  const Loan& loan = slate_.loan;
  const Loan::State state = loan.state();
  const auto part = [](const auto& buffer, std::uint64_t from, std::uint64_t to) {
    const auto end = static_cast<std::size_t>(std::min<std::uint64_t>(to, buffer.size()));
    const auto begin = static_cast<std::size_t>(std::min<std::uint64_t>(from, end));
    return std::string(buffer.data() + begin, end - begin);
  };
  const std::uint64_t moved = loan.io.msg_len;
  const std::string in =
      part(loan.in, state.next, state.filled + (state.phase == Loan::Phase::reading ? moved : 0));
  const std::string out =
      part(loan.out, state.phase == Loan::Phase::writing ? moved : 0, state.answered);

  std::string_view unread = in;
  Peer* const client = this->client();
  if (client && client->link.open() && state.phase == Loan::Phase::running) adopt(*client, unread);
  if (id_ != 0) slate_.clear(id_);
  finish(out, unread);
}

void Lender::adopt(Peer& client, std::string_view& unread) {
  try {
    wire::Cursor cursor(unread);
    const wire::Message message = wire::parse_message(cursor.skip());
    const auto* const request = std::get_if<wire::Request>(&message);
    if (!request || !Loan::suits(request->options)) return;
    const Clock::time_point read_at{Clock::duration(slate_.loan.read_at)};
    const CallPtr call = client.enter_running(*request, std::min(read_at, Clock::now()));
    unread = cursor.rest();
    worker_.service().prepare(*call);
    worker_.take_running(call, std::exchange(id_, 0));
    ++core_.direct.taken_over;
  } catch (const wire::Failure&) {  // NOLINT(bugprone-empty-catch)
    // The link reads the same bytes next, and refuses them in the same words.
  }
}

void Lender::finish(std::string_view unsent, std::string_view unread) {
  stage_ = Stage::none;
  id_ = 0;
  who_.reset();
  timer_.stop();
  worker_.service().dispatch_soon();
  Peer* const client = this->client();
  if (!client) return;
  client->lender = nullptr;
  std::uint32_t& doublings = client->streak.doublings;
  doublings = served_ >= least_streak ? 0 : std::min(doublings + 1, most_doublings);
  client->link.resume(unsent, unread);
}

}  // namespace tracewire::daemon
