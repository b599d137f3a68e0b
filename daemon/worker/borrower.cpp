#include "daemon/worker/borrower.hpp"

#include <unistd.h>

#include <cerrno>

#include "daemon/worker/served.hpp"
#include "wire/token.hpp"

namespace tracewire::worker {
namespace {

using daemon::Loan;
using Phase = Loan::Phase;
using std::chrono::steady_clock;

// After this long, the results so far are written and the daemon's calls get their turn.
constexpr std::chrono::microseconds direct_turn{200};

// The first value's bytes; none if it is not whole, and all if they are no msgpack.
std::string_view first_value(std::string_view bytes) {
  std::uint64_t size = 0;
  for (std::uint64_t owed = 1; owed > 0; --owed) {
    const wire::Token token = wire::peek_token(bytes.substr(static_cast<std::size_t>(size)));
    if (!token.whole()) return {};
    if (token.type == wire::Type::invalid) return bytes;
    size += token.header_bytes + token.payload_bytes();
    if (size > bytes.size()) return {};
    owed += token.children();
  }
  return bytes.substr(0, static_cast<std::size_t>(size));
}

std::uint16_t narrow(std::size_t offset) { return static_cast<std::uint16_t>(offset); }

}  // namespace

void Borrower::borrow(int socket, const Value& terms) {
  held = socket;
  const auto caller_id = static_cast<std::uint64_t>(terms["caller"].integer());
  worker_.scheduler.post(
      {Job::When::idle, [this, socket, terms, caller_id, caller = worker_.guests.find(caller_id)] {
         socket_ = socket;
         id_ = static_cast<wire::Id>(terms["id"].integer());
         caller_ = caller;
         caller_id_ = caller_id;
         typed_ = terms["typed"].is_true();
         errors_ = terms["errors"].is_true();
         alone_ = terms["alone"].is_true();
         state_ = loan_.state();
         read_at_ = answered_at_ = steady_clock::now();
         if (socket_ < 0) return give_back();
         {
           const auto lock = worker_.scheduler.lock();
           worker_.scheduler.watch(socket_, [this] { work(); });
         }
         work();
       }});
}

void Borrower::recalled() {
  worker_.scheduler.post({Job::When::idle, [this] { work(); }});
}

void Borrower::work() {
  if (socket_ < 0) return;
  const Next next = loan_.state().ended ? Next::give_back : take_turn();
  if (next == Next::give_back) return give_back();
  if (next == Next::wait) return;
  const auto lock = worker_.scheduler.lock();
  worker_.scheduler.come_back();
}

Borrower::Next Borrower::take_turn() {
  const auto unread = [this] {
    return std::string_view(loan_.in.data(), state_.filled).substr(state_.next);
  };
  std::string_view request = first_value(unread());
  if (request.empty()) {
    if (!read()) return Next::give_back;
    request = first_value(unread());
  } else {
    answered_at_ = steady_clock::now();
  }
  const auto end = answered_at_ + direct_turn;
  while (!request.empty() && answered_at_ < end && state_.answered < Loan::buffer_bytes / 2) {
    if (!run(request, request.size() < unread().size())) return Next::give_back;
    request = first_value(unread());
  }
  if (state_.answered > 0 && !write()) return Next::give_back;
  return request.empty() ? Next::wait : Next::go_on;
}

bool Borrower::advance(Loan::State to) {
  if (!loan_.advance(state_, to)) return false;
  state_ = to;
  return true;
}

bool Borrower::enter(Phase phase) {
  Loan::State to = state_;
  to.phase = phase;
  return advance(to);
}

// If this gives false in the phase `reading` or `writing`, the daemon finds the count in `io`.
bool Borrower::read() {
  Loan::State to = state_;
  const std::size_t begun = state_.filled - state_.next;
  if (begun <= state_.next) {
    // The daemon may be reading the old place, and never looks before it.
    std::copy_n(loan_.in.data() + state_.next, begun, loan_.in.data());
    to.next = 0;
    to.filled = narrow(begun);
  }
  iovec room{loan_.in.data() + to.filled, Loan::buffer_bytes - to.filled};
  if (room.iov_len == 0) return false;
  loan_.io = {{nullptr, 0, &room, 1, nullptr, 0, 0}, 0};
  to.phase = Phase::reading;
  if (!advance(to)) return false;
  const int got = recvmmsg(socket_, &loan_.io, 1, MSG_DONTWAIT, nullptr);
  if (got < 0 ? errno != EAGAIN && errno != EINTR : loan_.io.msg_len == 0) return false;
  read_at_ = answered_at_ = steady_clock::now();
  loan_.read_at.store(read_at_.time_since_epoch().count(), std::memory_order_relaxed);
  to.filled = narrow(to.filled + loan_.io.msg_len);
  to.phase = Phase::idle;
  return advance(to);
}

bool Borrower::write() {
  iovec bytes{loan_.out.data(), state_.answered};
  loan_.io = {{nullptr, 0, &bytes, 1, nullptr, 0, 0}, 0};
  if (!enter(Phase::writing)) return false;
  sendmmsg(socket_, &loan_.io, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  return loan_.io.msg_len == bytes.iov_len &&
         advance(Loan::State{state_.next, state_.filled, 0, state_.failed, Phase::idle, false});
}

bool Borrower::run(std::string_view bytes, bool more_follow) {
  if (more_follow && !alone_) return false;  // Other workers could run them side by side.
  wire::Message message;
  try {
    message = wire::parse_message(bytes);
  } catch (const wire::Failure&) {
    return false;
  }
  auto* const request = std::get_if<wire::Request>(&message);
  if (!request || !Loan::suits(request->options)) return false;
  const std::chrono::duration<double> waited = answered_at_ - read_at_;
  if (request->options.timeout && waited.count() > *request->options.timeout / 2) return false;
  if (caller_ && !caller_->rights.allows(request->name)) return false;
  wire::Options options{.plain = !typed_ || request->options.plain, .caller = caller_id_};

  std::shared_ptr<Served> call;
  {
    const auto lock = worker_.scheduler.lock();
    FunctionPtr function = worker_.catalog.find(request->name);
    if (!function || function->traits.async || function->traits.stream) return false;
    call = std::make_shared<Served>(worker_, std::move(function), caller_, worker_.daemon_line, id_,
                                    std::move(options));
    if (!call->hold() || !enter(Phase::running)) return false;
    request_id_ = request->id;
    request_bytes_ = bytes.size();
    running_ = call.get();
    worker_.active.emplace(std::pair(&worker_.daemon_line, id_), call);
  }
  call->start(wire::join_arguments(request->args, request->kwargs));
  const auto lock = worker_.scheduler.lock();
  running_ = nullptr;
  return state_.phase == Phase::idle;
}

bool Borrower::record(std::string_view name, std::string_view error,
                      std::chrono::nanoseconds taken) {
  const auto untaken = static_cast<std::uint8_t>(state_.failed - loan_.failures_taken);
  if (!errors_ || untaken >= loan_.failures.size() || !Loan::has_room_for(name, error) ||
      wire::may_have_locals(error) || wire::peek_text(error, "kind").empty())
    return false;
  Loan::Failure& failure = loan_.failures.at(state_.failed % loan_.failures.size());
  failure.microseconds = static_cast<std::uint32_t>(taken / std::chrono::microseconds(1));
  failure.name_bytes = narrow(name.copy(failure.name_and_error.data(), name.size()));
  failure.error_bytes =
      narrow(error.copy(failure.name_and_error.data() + name.size(), error.size()));
  return true;
}

bool Borrower::answers(const Served& call, const wire::Answer& answer) {
  if (&call != running_ || answer.result.size() > Loan::buffer_bytes / 4) return false;
  const auto now = steady_clock::now();
  const std::string_view error = answer.error.bytes();
  const bool failed = !error.empty();
  if (failed && !record(call.function().traits.name, error, now - read_at_)) return false;
  response_.take(response_.size());
  wire::write(response_, wire::Response{request_id_, error,
                                        failed ? wire::encoded_nil : answer.result.bytes()});
  const std::size_t size =
      response_.bytes().copy(loan_.out.data() + state_.answered, response_.size());
  if (!advance(Loan::State{
          narrow(state_.next + request_bytes_), state_.filled, narrow(state_.answered + size),
          static_cast<std::uint8_t>(state_.failed + (failed ? 1 : 0)), Phase::idle, false}))
    return false;
  answered_at_ = now;
  if (failed) return true;
  const std::size_t step = daemon::latency_step(now - read_at_);
  loan_.latencies.at(std::min(step, loan_.latencies.size() - 1))
      .fetch_add(1, std::memory_order_relaxed);
  return true;
}

void Borrower::give_back() {
  loan_.end();
  caller_.reset();
  const auto lock = worker_.scheduler.lock();
  worker_.scheduler.watch(-1, {});
  held = -1;
  if (socket_ >= 0) close(std::exchange(socket_, -1));
  worker_.daemon_line.endpoint.notify("tw.return", {});
  worker_.scheduler.flush(worker_.daemon_line);
}

}  // namespace tracewire::worker
