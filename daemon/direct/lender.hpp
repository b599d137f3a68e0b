// daemon/direct/lender.hpp: the daemon's half of a worker's direct line, which
// daemon/direct/loan.hpp explains.
//
//   none ─▶ draining (the client's open calls end) ─▶ lent ─▶ none
//                                                       └─▶ recalled (mid system call) ─▶ none
#pragma once

#include "daemon/contract.hpp"
#include "daemon/peer.hpp"

namespace tracewire::daemon {

class WorkerPeer;

class Lender {
public:
  Lender(Core& core, WorkerPeer& worker, Slate& slate)
      : core_(core), worker_(worker), slate_(slate) {}
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;

  // The worker has a short answer for the call. Enough of those in a row begin a loan.
  void note(const Call& call);
  // The client's link has been written.
  void lend_if_drained();
  // No further call starts on the direct line, and one that is running becomes the daemon's.
  void recall();
  // Before each of the worker's messages.
  void before(const wire::Message& message);
  // The worker has let go of the socket, or is dead.
  void returned();
  // Adds the calls answered on the direct line to the counts, and their errors to the log.
  // Says how many they were.
  std::uint64_t count();

  [[nodiscard]] bool lent() const { return stage_ == Stage::lent; }

private:
  enum class Stage { none, draining, lent, recalled };

  [[nodiscard]] Peer* client() const;
  [[nodiscard]] bool may_lend(const Peer& client) const;
  std::uint64_t take_failures();
  void tick();
  void settle();
  void adopt(Peer& client, std::string_view& unread);
  void finish(std::string_view unsent, std::string_view unread);

  Core& core_;
  WorkerPeer& worker_;
  Slate& slate_;
  Stage stage_ = Stage::none;
  bool unreturned_ = false;  // The worker may still use the shared memory.
  std::weak_ptr<Peer*> client_;
  CallerPtr who_;
  std::uint8_t failures_taken_ = 0;
  wire::Id id_ = 0;  // On the worker's link, of whichever call is running.
  std::uint64_t served_ = 0;
  std::uint64_t served_at_tick_ = 0;
  Clock::time_point recalled_at_;
  Timer timer_;
};

}  // namespace tracewire::daemon
