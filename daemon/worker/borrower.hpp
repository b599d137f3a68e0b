// daemon/worker/borrower.hpp: the worker's half of the direct line, which daemon/direct/loan.hpp
// explains. It runs on the serving thread, between other jobs.
#pragma once

#include "daemon/direct/loan.hpp"
#include "daemon/worker/guests.hpp"
#include "wire/endpoint.hpp"

namespace tracewire::worker {

class Served;
class Worker;

class Borrower {
public:
  Borrower(Worker& worker, daemon::Loan& loan) : worker_(worker), loan_(loan) {}

  // These three need the scheduler's lock.
  // For `tw.lend`. Takes over `socket`, which is -1 if it did not arrive.
  void borrow(int socket, const Value& terms);
  void recalled();
  // True if the call came by the direct line, and its answer goes back that way.
  bool answers(const Served& call, const wire::Answer& answer);

  // The socket from its arrival until it is closed, for a forked child or when the daemon has gone.
  static inline std::atomic<int> held = -1;

private:
  using Loan = daemon::Loan;
  enum class Next { wait, go_on, give_back };

  void work();
  Next take_turn();
  bool read();
  bool write();
  bool advance(Loan::State to);
  bool enter(Loan::Phase phase);
  // Leaves the error for the daemon's log. False if the daemon has to see it first.
  bool record(std::string_view name, std::string_view error, std::chrono::nanoseconds taken);
  // Runs the next request, which has `bytes`. False if it is the daemon's to handle.
  bool run(std::string_view bytes, bool more_follow);
  void give_back();

  Worker& worker_;
  Loan& loan_;
  int socket_ = -1;
  wire::Id id_ = 0;
  CallerPtr caller_;
  std::uint64_t caller_id_ = 0;
  bool typed_ = false;
  bool errors_ = false;  // The client gets them as they are.
  bool alone_ = false;

  Loan::State state_{};
  std::chrono::steady_clock::time_point read_at_;
  std::chrono::steady_clock::time_point answered_at_;
  const Served* running_ = nullptr;  // With the lock.
  wire::Id request_id_ = 0;
  std::size_t request_bytes_ = 0;
  wire::ByteQueue response_;
};

}  // namespace tracewire::worker
