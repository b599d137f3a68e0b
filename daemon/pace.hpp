// daemon/pace.hpp: how much of a body may be on its way at once.
//
// A large window moves a body with few wake-ups, but a small call then waits behind all of it, on a
// worker's link or for the processor. So while small calls are frequent, bodies go in short steps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "daemon/loop.hpp"

namespace tracewire::daemon {

class Pace {
public:
  static constexpr std::uint64_t least_window = std::uint64_t{1} << 20U;
  static constexpr std::uint64_t most_window = std::uint64_t{4} << 20U;
  static constexpr std::chrono::milliseconds longest_step{100};

  // `calls` is the daemon's count of those answered. Only small ones that end while a body is
  // moving are held up by it.
  void begin_body(std::uint64_t calls) { seen_ = calls; }
  void discount_large_call() { ++seen_; }
  bool crowded(std::uint64_t calls, Clock::time_point now) {
    if (now - since_ > period) {
      since_ = now;
      held_up_ = 0;
    }
    held_up_ += calls - std::exchange(seen_, calls);
    if (held_up_ >= least_crowd) until_ = now + period;
    return now < until_;
  }

  // Each step waits for its credit, so a far source gets longer ones.
  static std::uint64_t short_step(Clock::duration round_trip) {
    const auto steps = static_cast<std::uint64_t>(round_trip / near_round_trip) + 1;
    return std::min(steps, most_window / near_step) * near_step;
  }

private:
  static constexpr std::chrono::milliseconds period{100};
  static constexpr std::uint64_t least_crowd = 32;
  static constexpr std::chrono::microseconds near_round_trip{250};
  static constexpr std::uint64_t near_step = std::uint64_t{64} << 10U;

  std::uint64_t seen_ = 0;
  std::uint64_t held_up_ = 0;
  Clock::time_point since_;
  Clock::time_point until_;
};

}  // namespace tracewire::daemon
