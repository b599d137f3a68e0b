#include "client/cpp/ledger.hpp"

#include <fmt/core.h>

#include "client/cpp/frames.hpp"
#include "client/cpp/session.hpp"
#include "wire/error.hpp"

namespace tracewire::sdk {
namespace {

constexpr std::size_t most_names_in_a_note = 32;
constexpr std::size_t faults_before_a_sweep = 64;
// Request ids have 32 bits, so these are the origins of no error from the daemon.
constexpr std::uint64_t loss_origin = std::uint64_t{1} << 32U;
constexpr std::uint64_t first_local_origin = loss_origin + 1;

void count_other(Fault& fault, const std::string& name) {
  if (fault.others.size() < most_names_in_a_note || fault.others.contains(name)) {
    ++fault.others[name];
  } else {
    ++fault.unnamed_others;
  }
}

Value noted(const Fault& fault) {
  if (fault.others.empty()) return fault.error;
  std::string names;
  for (const auto& [name, count] : fault.others) {
    names += (names.empty() ? "" : ", ") + name;
    if (count > 1) names += fmt::format(" ({} times)", count);
  }
  if (fault.unnamed_others > 0) names += fmt::format(", and {} more", fault.unnamed_others);
  Value error = fault.error;
  add_note(
      error,
      (fault.lost ? "Submitted calls lost with it: " : "All the calls skipped for it: ") + names);
  return error;
}

template <class Done>
bool wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, Time deadline,
                const Done& done) {
  if (deadline != never) return signal.wait_until(lock, deadline, done);
  signal.wait(lock, done);
  return true;
}

}  // namespace

Ledger::~Ledger() {
  for (const Fault& fault : take_unreported())
    print_unreported("a submitted call failed, and the board ended without wait_all()",
                     fault.error);
}

void Ledger::open(const std::shared_ptr<Call>& call) {
  const std::lock_guard lock(mutex_);
  if (link_.lock() != call->link) {
    link_ = call->link;
    ++epoch_;
    last_number_ = 0;
  }
  Job& job = *call->job;
  job.epoch = epoch_;
  job.call = call;
  for (const auto& [slot, changed] : std::exchange(job.uses, {})) {
    call->options.refs.push_back(slot->number);
    job.inputs.push_back(slot->writer);
    if (!changed) continue;
    call->options.changes.push_back(slot->number);
    slot->writer = call->job;
  }
  Slot* target = std::exchange(job.target, nullptr);
  if (!target) return;
  if (target->number == 0) {
    target->number = ++last_number_;
    target->link = link_;
  }
  call->options.ref = target->number;
  target->maker = target->writer = call->job;
  job.sequence = ++last_sequence_;
  open_.insert(job.sequence);
}

void Ledger::succeed(const Call& call) {
  const std::lock_guard lock(mutex_);
  end(*call.job, nullptr);
}

void Ledger::fail(const Call& call, Value error, bool local) {
  const std::lock_guard lock(mutex_);
  Job& job = *call.job;
  // Only the daemon's errors have an origin, and it notes the site in those.
  const bool from_daemon = !local && detail::is_integer(error["origin"]);
  const wire::Id origin = from_daemon ? static_cast<wire::Id>(error["origin"].integer()) : call.id;
  if (!from_daemon && job.sequence != 0)
    add_note(error, fmt::format("{} was submitted at {}", call.name, call.options.site));

  const bool own = origin == call.id;
  const auto fault = fault_at({job.epoch, local ? first_local_origin + origin : origin});
  fault->order = {job.epoch, origin};
  fault->local = local;
  const bool given_up = own && job.cancelled && error["kind"].text() == "tracewire.Cancelled";
  if (own || fault->error.is_nil()) fault->error = std::move(error);
  if (!own && job.sequence != 0) count_other(*fault, call.name);
  if (given_up || job.sequence == 0) mark_reported(fault);
  end(job, fault);
}

void Ledger::lose(const Call& call, const TransportError& loss) {
  const std::lock_guard lock(mutex_);
  Job& job = *call.job;
  if (job.sequence == 0) return end(job, nullptr);
  job.loss.emplace(fmt::format("{} (submitted at {})", loss.what(), call.options.site),
                   loss.may_have_run());
  last_loss_ = fault_at({job.epoch, loss_origin});
  Fault& fault = *last_loss_;
  // The session ends them in the order in which they were sent.
  if (std::exchange(fault.lost, true)) {
    count_other(fault, call.name);
  } else {
    fault.order = {job.epoch, call.id};
    fault.error = frame_of(*job.loss);
  }
  fault.may_have_run |= loss.may_have_run();
  end(job, last_loss_);
}

std::shared_ptr<Fault> Ledger::fault_at(Fault::Key key) {
  if (known_.size() > 2 * known_after_sweep_ + faults_before_a_sweep) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    known_after_sweep_ = known_.size();
  }
  std::weak_ptr<Fault>& entry = known_[key];
  std::shared_ptr<Fault> fault = entry.lock();
  if (!fault) entry = fault = *unreported_.insert(std::make_shared<Fault>()).first;
  return fault;
}

void Ledger::end(Job& job, const std::shared_ptr<Fault>& fault) {
  if (std::exchange(job.ended, true)) return;
  job.fault = fault;
  job.call.reset();
  job.foretold.clear();
  for (const auto& input : std::exchange(job.inputs, {}))
    if (fault && !input->ended) input->foretold.push_back(fault);
  open_.erase(job.sequence);
  ended_.notify_all();
}

void Ledger::mark_reported(const std::shared_ptr<Fault>& fault) {
  fault->reported = true;
  unreported_.erase(fault);
}

void Ledger::raise(const Job& job) {
  mark_reported(job.fault);
  if (job.loss) throw TransportError(job.loss->what(), job.loss->may_have_run());
  throw wire::Failure(noted(*job.fault));
}

std::shared_ptr<Job> Ledger::writer_of(const Slot& slot) {
  const std::lock_guard lock(mutex_);
  return slot.writer;
}

bool Ledger::wait(const Job& job, Time deadline) {
  std::unique_lock lock(mutex_);
  return wait_until(ended_, lock, deadline, [&] { return job.ended; });
}

void Ledger::report(const Job& job) {
  const std::lock_guard lock(mutex_);
  if (job.fault && !job.fault->reported) raise(job);
}

void Ledger::refuse_if_failed(const Slot& slot, const Job& writer) {
  const std::lock_guard lock(mutex_);
  if (writer.fault && (!writer.fault->local || &writer == slot.maker.get())) raise(writer);
}

std::shared_ptr<Call> Ledger::give_up(const Slot& slot) {
  const std::lock_guard lock(mutex_);
  slot.maker->cancelled = true;
  return slot.maker->call.lock();
}

bool Ledger::wait_all(Time deadline) {
  std::unique_lock lock(mutex_);
  const std::uint64_t last = last_sequence_;
  return wait_until(ended_, lock, deadline, [&] { return open_.empty() || *open_.begin() > last; });
}

std::vector<Fault> Ledger::take_unreported() {
  const std::lock_guard lock(mutex_);
  std::vector<Fault> faults;
  for (const auto& fault : std::exchange(unreported_, {})) {
    fault->reported = true;
    faults.emplace_back(*fault).error = noted(*fault);
  }
  std::sort(faults.begin(), faults.end(),
            [](const Fault& a, const Fault& b) { return a.order < b.order; });
  return faults;
}

}  // namespace tracewire::sdk
