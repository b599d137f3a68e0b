// client/cpp/session.hpp: shares one link among threads, and makes a new one when it is lost.
//
// A thread that waits for a call reads the socket itself, so a lone caller wakes no one. While one
// thread (the reader) is in poll(), the others sleep and it delivers to them; when it leaves, it
// wakes one to take over. One mutex guards everything. It is never held while waiting, nor while
// values are converted or the user's code runs.
//
// The pump is a thread that starts when first needed. It waits for the calls that no one else waits
// for, and reads now and then for those whose thread is busy with an item or a callback: a peer
// takes a socket that stays full for a dead link. It also writes the requests of a crowd of
// futures, as soon as it runs, so that those made meanwhile share one write.
#pragma once

#include "client/cpp/dial.hpp"
#include "client/cpp/inbox.hpp"
#include "client/cpp/ledger.hpp"
#include "client/cpp/link.hpp"
#include "client/cpp/threads.hpp"

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>

namespace tracewire::sdk {

using Sleeper = std::condition_variable;

inline void sleep_until(Sleeper& sleeper, std::unique_lock<std::mutex>& lock, Time until) {
  if (until == never) return sleeper.wait(lock);  // NOLINT(bugprone-spuriously-wake-up-functions)
  sleeper.wait_until(lock, until);                // NOLINT(bugprone-spuriously-wake-up-functions)
}

struct Call {
  // Set by the thread that makes the call.
  std::string name;
  wire::Options options;
  std::shared_ptr<Link> link;
  std::vector<tw_callback> callbacks;
  double timeout = 0;
  Time give_up = never;          // When to stop waiting for the daemon's own DeadlineExceeded.
  std::shared_ptr<void> ticket;  // Its place in a Cancellation.
  std::shared_ptr<Job> job;      // Set if it touches refs.
  std::shared_ptr<Value> span;   // Where to put it, for a call with `trace`.
  // Whether it waits while the daemon's limits on open calls are reached, and if so whether it
  // leaves some room for others.
  enum class Patience { none, some, modest } patience = Patience::none;
  // If set, no thread waits: once it has ended, the pump calls this with its output and its end,
  // and then destroys it.
  std::function<void(Call&, Delivery)> on_end;
  bool bare = false;  // Its `on_end` only fulfils a future, so it runs no hook and never waits.

  // The session's.
  wire::Id id = 0;
  bool ended = false;
  std::uint64_t written_before = 0;
  std::size_t argument_bytes = 0;
  Inbox inbox;
  Sleeper* sleeper = nullptr;

  // Whether its thread has other things to do than to wait.
  [[nodiscard]] bool interactive() const {
    return options.stream || options.output || !callbacks.empty();
  }
};

class Session : public std::enable_shared_from_this<Session> {
public:
  Session(Dialer dialer, double connect_seconds);

  [[nodiscard]] const std::string& url() const { return url_text_; }

  [[nodiscard]] const Dialer& dialer() const { return dialer_; }

  // Whether this process is a forked child of the one that made the session, which it must not use.
  [[nodiscard]] bool inherited() const;
  void refuse_if_inherited() const;

  // The link, which is made anew if it was lost. Throws a TransportError, or a wire::Failure.
  std::shared_ptr<Link> connected(Time deadline);
  // False, with nothing sent, if the call's link was lost meanwhile.
  bool send(const std::shared_ptr<Call>& call, wire::Buffer arguments, wire::Gaps gaps);
  // Waits for what comes next for `call`, or for a callback of one of the `outer` calls, inside
  // whose callbacks this thread stands. Says whose it is.
  std::pair<Call*, Delivery> await(Call& call, std::span<Call* const> outer);
  // Answers an item or a callback; one of the buffers is empty.
  void answer(const Call& call, wire::Id id, wire::Buffer result, const wire::Buffer& error);
  // Ends the call here and now with Cancelled, and tells the daemon.
  void cancel(Call& call);
  // Only tells the daemon, whose answer says whether that came in time.
  void ask_to_cancel(const Call& call);
  // Does nothing if `link` is lost.
  void notify(const std::weak_ptr<Link>& link, std::string_view name,
              const Value::List& args) noexcept;

  // Between these two, the program counts on a reservation made on `link`. So a lost link is not
  // made anew, and connected() says why.
  void hold(const std::shared_ptr<Link>& link);
  void let_go();
  [[nodiscard]] bool holding();

  // A module's name stands for the module on that link alone.
  void note_module(const std::string& name, const std::shared_ptr<Link>& link);
  [[nodiscard]] bool lost_module(std::string_view function, const std::shared_ptr<Link>& link);

  [[nodiscard]] bool on_pump() const;
  Ledger& ledger() { return ledger_; }
  void close();
  Threads& threads() { return threads_; }

private:
  using Lock = std::unique_lock<std::mutex>;
  static constexpr int reads_to_catch_up = 64;

  [[nodiscard]] bool has_room(const Call& call) const;
  void await_room(Lock& lock, Call& call);
  void take_turn(Lock& lock, Sleeper& sleeper, Time until);
  void read_briefly(Lock& lock, Sleeper& sleeper);
  void hand_over();
  void wake(Sleeper* sleeper);
  bool exchange(int reads);
  void flush();
  void lose_link(const std::string& reason);

  void deliver(wire::Incoming request);
  void deliver(wire::Answer answer);
  void deliver(const wire::Output& output);
  void deliver(const wire::Notification& notification);
  void deliver(const wire::Goodbye& goodbye);
  void end(Call& call, Ending ending);
  void abandon(Call& call, const Value& error);
  void expire(Call& call);

  void write_or_leave(const Call& call);
  [[nodiscard]] Time pump_deadline() const;
  void rouse_pump(bool at_once);
  void pump();
  void run_endings(Lock& lock);

  const Dialer dialer_;
  const std::string url_text_;
  const double connect_seconds_;
  const unsigned generation_;
  const Descriptor doorbell_;  // Gets the reader out of poll().

  std::mutex mutex_;
  bool closed_ = false;
  bool connecting_ = false;
  std::condition_variable connect_ended_;
  std::shared_ptr<Link> link_;
  std::string last_loss_;
  std::unordered_map<wire::Id, std::shared_ptr<Call>> calls_;
  std::uint64_t argument_bytes_ = 0;  // Of all of them.
  std::size_t unsent_refusals_ = 0;
  std::size_t holds_ = 0;
  std::weak_ptr<Link> held_;
  std::map<std::string, std::weak_ptr<Link>, std::less<>> modules_;
  std::atomic<bool> has_modules_ = false;
  Ledger ledger_;

  Sleeper* reader_ = nullptr;
  std::vector<Sleeper*> sleepers_;
  std::vector<Sleeper*> crowded_;  // Those that wait for room.

  enum class Pump { absent, parked, running };
  Pump pump_state_ = Pump::absent;
  bool pump_wanted_ = false;
  Sleeper pump_sleeper_;
  std::size_t pumped_ = 0;                         // The open calls that have `on_end`.
  std::set<std::pair<Time, Call*>> pumped_timed_;  // Those that have a `give_up`, by it.
  std::vector<std::shared_ptr<Call>> pumped_ended_;
  bool pump_in_hooks_ = false;
  std::size_t left_unwritten_ = 0;  // Requests that wait for the pump to write them.
  // After it has fulfilled a crowd of futures, the pump expects new ones and looks again at this
  // time. Until then no one wakes it, and whoever completes a batch of requests writes that.
  Time expecting_until_ = never;
  std::size_t batch_ = 0;

  Threads threads_;
};

}  // namespace tracewire::sdk
