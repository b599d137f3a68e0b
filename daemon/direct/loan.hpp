// daemon/direct/loan.hpp: the direct line. The daemon lends a busy client's socket to the worker
// that serves it, which then reads quick, plain calls and writes their answers with no hop in
// between.
//
// All that the worker has read or has yet to write lies in this shared memory, and one word says
// how far it has come. So the daemon can end the loan at any moment, even if the worker is stuck or
// dead, and go on as if it had read those bytes itself; a call that is running becomes one of its
// own. It does so for anything but a quick answer, which leaves deadlines, cancels, crashes and
// nested calls one path. The client cannot tell.
#pragma once

#include <sys/socket.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdint>

#include "wire/message.hpp"

namespace tracewire::daemon {

// The histogram of latencies has eight steps for each doubling, from 1 µs.
constexpr std::size_t steps_per_doubling = 8;
inline std::size_t latency_step(std::chrono::nanoseconds taken) {
  const auto eighths = std::max<std::uint64_t>(static_cast<std::uint64_t>(taken.count()) / 125, 8);
  const auto doublings = static_cast<std::size_t>(std::bit_width(eighths)) - 4;
  return doublings * steps_per_doubling + static_cast<std::size_t>(eighths >> doublings) - 8;
}

class Loan {
public:
  static constexpr std::size_t buffer_bytes = 32768;
  // The daemon looks this often, and ends the loan if no call has been answered since the last
  // time.
  static constexpr std::chrono::milliseconds tick{5};
  // A deadline that is nearer than this needs the daemon's timer from the start.
  static constexpr double least_timeout = 0.1;

  enum class Phase : std::uint8_t { idle, reading, writing, running };
  struct State {
    std::uint16_t next;      // In `in`: the request that is running, or comes next.
    std::uint16_t filled;    // The end of `in`.
    std::uint16_t answered;  // The end of `out`.
    std::uint8_t failed;     // How many of `failures` have been filled, modulo 256.
    Phase phase : 7;
    bool ended : 1;  // Either side sets it, and no phase begins afterwards.
  };
  // An error that went straight to the client, and that the daemon has yet to log and count.
  struct Failure {
    std::uint32_t microseconds;
    std::uint16_t name_bytes;
    std::uint16_t error_bytes;
    std::array<char, 4088> name_and_error;
  };

  // Whether a request with these options could be served on the direct line.
  static bool suits(const wire::Options& options) {
    return !options.size && !options.parent && options.depth == 0 && !options.stream &&
           !options.output && !options.nested && !options.trace && !options.debug &&
           options.changed == 0 && options.caller == 0 && options.ref == 0 &&
           options.refs.empty() && options.changes.empty() && options.time.empty() &&
           options.timeout.value_or(least_timeout) >= least_timeout;
  }

  static bool has_room_for(std::string_view name, std::string_view error) {
    return name.size() + error.size() <= sizeof(Failure::name_and_error);
  }

  [[nodiscard]] State state() const { return std::bit_cast<State>(word_.load()); }
  void begin(State first) { word_ = std::bit_cast<std::uint64_t>(first); }
  State end() { return std::bit_cast<State>(word_.fetch_or(ended_bit())); }
  // False if the loan has ended since `from`.
  bool advance(State from, State to) {
    auto expected = std::bit_cast<std::uint64_t>(from);
    return !from.ended && word_.compare_exchange_strong(expected, std::bit_cast<std::uint64_t>(to));
  }

  // For reading and writing. The kernel stores the count of bytes in it before the system call
  // returns, so it is right even if the worker is killed there.
  mmsghdr io;
  std::atomic<std::int64_t> read_at;  // On the steady clock.
  // Successes since the daemon last took these counts.
  std::array<std::atomic<std::uint32_t>, 16 * steps_per_doubling> latencies;
  std::atomic<std::uint8_t> failures_taken;  // By the daemon, modulo 256.
  std::array<Failure, 128> failures;
  std::array<char, buffer_bytes> in;
  std::array<char, buffer_bytes> out;

private:
  static std::uint64_t ended_bit() {
    return std::bit_cast<std::uint64_t>(State{0, 0, 0, 0, Phase::idle, true});
  }
  static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
  std::atomic<std::uint64_t> word_;
};

}  // namespace tracewire::daemon
