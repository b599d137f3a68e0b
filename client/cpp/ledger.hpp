// client/cpp/ledger.hpp: a session's calls that touch refs, and which of their failures are known.
//
// The daemon orders these calls and passes errors along. The ledger only follows, to see that each
// failure is reported once. Any thread. Its mutex guards all that changes in the three structs
// below, and is taken inside the session's, never around it.
#pragma once

#include <tracewire/error.hpp>

#include "client/cpp/link.hpp"

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>

namespace tracewire::sdk {

struct Call;
struct Handle;
struct Job;
class Session;

// One failure, however many calls it reached. All the calls that a lost link took are one, too.
struct Fault {
  // Which link it was on, and the id of the request that failed first.
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  Key order;
  Value error;
  bool lost = false;
  bool may_have_run = false;
  bool local = false;  // It arose on this side, after a call that went well.
  bool reported = false;
  std::map<std::string, std::size_t> others;  // The calls skipped for it or lost with it, by name.
  std::size_t unnamed_others = 0;
};

// What a Ref points to. To destroy it is to free the value on the board.
struct Slot {
  Slot(std::shared_ptr<const Handle> handle, const Session& session)
      : handle(std::move(handle)), session(session) {}
  Slot(const Slot&) = delete;
  ~Slot();

  const std::shared_ptr<const Handle> handle;
  const Session& session;
  // Set when its first call is sent, before any other thread can see it.
  std::uint64_t number = 0;
  std::weak_ptr<Link> link;

  std::shared_ptr<Job> maker;   // The call that made or last reset it.
  std::shared_ptr<Job> writer;  // That call, or the last that changes it.
};

struct Job {
  // Set by the thread that makes the call. The slots are valid until it has been sent.
  Slot* target = nullptr;  // Null for a plain call, whose own caller reports its failure.
  std::vector<std::pair<Slot*, bool>> uses;  // With whether it changes them.
  bool ends_here = false;  // This side may decide its outcome, which the board then does not know.

  // The ledger's.
  std::uint64_t epoch = 0;
  std::uint64_t sequence = 0;  // 0 for a plain call.
  std::weak_ptr<Call> call;
  // The calls that it waits for. That keeps their faults, which it may inherit, known.
  std::vector<std::shared_ptr<Job>> inputs;
  // Faults that its dependents ended with first, as another thread may take their answers sooner.
  std::vector<std::shared_ptr<Fault>> foretold;
  bool cancelled = false;
  bool ended = false;
  std::shared_ptr<Fault> fault;
  std::optional<TransportError> loss;
};

class Ledger {
public:
  Ledger() = default;
  Ledger(const Ledger&) = delete;
  // Prints what was never reported.
  ~Ledger();

  // For a call that is being sent: gives its target a number, and fills in its options.
  void open(const std::shared_ptr<Call>& call);
  // The ways in which it can end. `local` is as in Fault.
  void succeed(const Call& call);
  void fail(const Call& call, Value error, bool local = false);
  void lose(const Call& call, const TransportError& loss);

  std::shared_ptr<Job> writer_of(const Slot& slot);
  // False if the deadline came first.
  bool wait(const Job& job, Time deadline);
  // These throw a wire::Failure or a TransportError, which then counts as reported. The first
  // throws the fault of a job that has ended, unless it was reported; the second, whatever keeps
  // the slot from having a value.
  void report(const Job& job);
  void refuse_if_failed(const Slot& slot, const Job& writer);
  // The call to cancel, if it is still open.
  std::shared_ptr<Call> give_up(const Slot& slot);

  // For the calls submitted so far.
  bool wait_all(Time deadline);
  // Earliest first, with their notes. They count as reported.
  std::vector<Fault> take_unreported();

private:
  std::shared_ptr<Fault> fault_at(Fault::Key key);
  void end(Job& job, const std::shared_ptr<Fault>& fault);
  void mark_reported(const std::shared_ptr<Fault>& fault);
  [[noreturn]] void raise(const Job& job);

  std::mutex mutex_;
  std::condition_variable ended_;
  std::weak_ptr<Link> link_;
  std::uint64_t epoch_ = 0;
  std::uint64_t last_number_ = 0;
  std::uint64_t last_sequence_ = 0;
  std::set<std::uint64_t> open_;

  std::map<Fault::Key, std::weak_ptr<Fault>> known_;
  std::size_t known_after_sweep_ = 0;
  std::shared_ptr<Fault> last_loss_;  // Stays known while the calls that it took are ending.
  std::set<std::shared_ptr<Fault>> unreported_;
};

}  // namespace tracewire::sdk
