// The part of a Session that is its pump, which session.hpp describes.
#include "client/cpp/session.hpp"

namespace tracewire::sdk {
namespace {

constexpr std::chrono::milliseconds pump_tick{1000};
constexpr std::chrono::milliseconds busy_pump_tick{5};  // While each tick finds bytes.
// A future's request may be left to the pump if this many others are open.
constexpr std::size_t least_crowd = 2;
constexpr std::size_t least_expected_crowd = 16;
constexpr std::chrono::microseconds time_to_expect{200};
constexpr std::size_t most_left_unwritten = 64;
constexpr std::size_t most_bytes_left_unwritten = 1024;  // Of one call's arguments.

thread_local const Session* pumping = nullptr;

}  // namespace

bool Session::on_pump() const { return pumping == this; }

// For the request that has just been queued.
void Session::write_or_leave(const Call& call) {
  const bool expected = expecting_until_ != never;
  const bool may_wait = call.bare && (expected || pumped_ > least_crowd) && !pump_in_hooks_ &&
                        call.argument_bytes <= most_bytes_left_unwritten;
  if (!may_wait || ++left_unwritten_ >= (expected ? batch_ : most_left_unwritten)) return flush();
  if (left_unwritten_ == 1 && !expected) wake(&pump_sleeper_);
}

// When the pump wakes by itself.
Time Session::pump_deadline() const {
  return std::min(expecting_until_, pumped_timed_.empty() ? never : pumped_timed_.begin()->first);
}

// `at_once`: there is something to wait for; else its next tick is soon enough.
void Session::rouse_pump(bool at_once) {
  pump_wanted_ = true;
  if (pump_state_ == Pump::absent) {
    threads_.start([self = shared_from_this()] { self->pump(); });
    pump_state_ = Pump::running;
  } else if (at_once || pump_state_ == Pump::parked) {
    wake(&pump_sleeper_);
  }
}

void Session::run_endings(Lock& lock) {
  hand_over();
  auto ended = std::exchange(pumped_ended_, {});
  pump_in_hooks_ =
      !std::all_of(ended.begin(), ended.end(), [](const auto& call) { return call->bare; });
  if (!pump_in_hooks_) {
    // A thread that takes its futures in order then wakes once, and finds them all ready.
    std::reverse(ended.begin(), ended.end());
    if (const std::size_t crowd = pumped_ + ended.size(); crowd >= least_expected_crowd) {
      expecting_until_ = Clock::now() + time_to_expect;
      batch_ = std::min(crowd / 2, most_left_unwritten);
    }
  }
  lock.unlock();
  for (const auto& call : ended) {
    const auto on_end = std::exchange(call->on_end, nullptr);
    while (!call->inbox.empty()) on_end(*call, call->inbox.take());
  }
  ended.clear();
  lock.lock();
  pump_in_hooks_ = false;
}

void Session::pump() {
  pumping = this;
  Lock lock(mutex_);
  auto tick = pump_tick;
  while (!closed_ || !pumped_ended_.empty()) {
    if (!link_ || Clock::now() >= expecting_until_) expecting_until_ = never;
    const bool expecting = expecting_until_ != never;
    if (link_ && left_unwritten_ > 0 && (!expecting || !pumped_ended_.empty())) flush();
    if (!pumped_ended_.empty()) {
      run_endings(lock);
    } else if (pumped_ > 0 || expecting || (link_ && link_->endpoint().sending())) {
      take_turn(lock, pump_sleeper_, pump_deadline());
      while (!pumped_timed_.empty() && pumped_timed_.begin()->first <= Clock::now()) {
        Call& overdue = *pumped_timed_.begin()->second;
        if (!reader_) exchange(reads_to_catch_up);
        expire(overdue);
      }
    } else {
      hand_over();
      // It parks only after a tick with no calls, so that a run of calls need not wake it for each.
      const bool park = calls_.empty() && !std::exchange(pump_wanted_, false);
      pump_state_ = park ? Pump::parked : Pump::running;
      sleep_until(pump_sleeper_, lock, park ? never : Clock::now() + tick);
      pump_state_ = Pump::running;
      tick = !reader_ && exchange(reads_to_catch_up) ? busy_pump_tick : pump_tick;
    }
  }
}

}  // namespace tracewire::sdk
