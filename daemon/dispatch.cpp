// Which of a service's workers gets which call, and when.
#include <fmt/core.h>

#include "daemon/service.hpp"

namespace tracewire::daemon {
namespace {

// A lone worker is sent calls ahead, so that it never waits for the daemon. With several, a call
// waits here for the first that is free.
constexpr std::size_t calls_ahead = 16;

}  // namespace

void Service::submit(const CallPtr& call) {
  call->tally = tally_;
  call->manner = manners_.find(call->name)->second;
  if (settings_.timeout && !call->time_left() && !call->options.detached)
    call->set_timeout(*settings_.timeout);
  if (WorkerPeer* worker = waiting_worker(*call)) {
    call->options.reentrant = true;
    return run_on(*worker, call);
  }
  WorkerPeer* const worker =
      queue_.empty() && call->caller->ready_for(*call) ? free_worker(*call) : nullptr;
  worker ? run_on(*worker, call) : enqueue(call, false);
}

void Service::take_back(const CallPtr& call) {
  call->options.reentrant = false;
  enqueue(call, true);
}

void Service::enqueue(const CallPtr& call, bool first) {
  call->holder = this;
  queue_.push(call, first);
  dispatch_soon();
}

void Service::run_on(WorkerPeer& worker, const CallPtr& call) {
  const auto manner = manners_.find(call->name);
  if (manner == manners_.end()) return core_.route(call);  // A reload or restart has dropped it.
  call->manner = manner->second;
  worker.run(call);
}

// A worker whose handler is waiting, however indirectly, for this very call. Sending it anywhere
// else could deadlock: A → B → A, or two clients' A → B and B → A at once.
WorkerPeer* Service::waiting_worker(const Call& call) const {
  for (const auto& worker : workers_)
    if (worker->waits_for(call) && worker->has_room(true)) return worker.get();
  return nullptr;
}

WorkerPeer* Service::free_worker(const Call& call) const {
  // Chunks that have been passed on cannot be sent again, so they do not wait behind other calls.
  const std::size_t ahead = settings_.workers == 1 && !call.large() ? calls_ahead : 1;
  WorkerPeer* best = nullptr;
  for (const auto& worker : workers_)
    if (worker->has_room(false) && worker->occupied() < ahead &&
        (!best || worker->calls() < best->calls()))
      best = worker.get();
  return best;
}

void Service::dispatch_soon() {
  if ((queue_.empty() && !retired_) || std::exchange(dispatch_due_, true)) return;
  core_.loop.defer([this] {
    dispatch_due_ = false;
    dispatch();
  });
}

void Service::dispatch() {
  const auto take = [this](Call& call) {
    call.holder = nullptr;
    return queue_.remove(call);
  };
  if (failed() && count(State::starting) == 0) {
    for (const CallPtr& call : queue_.all())
      if (call->holder == this) take(*call)->fail(problem_);
  }
  while (Call* const call = queue_.next()) {
    WorkerPeer* const worker = free_worker(*call);
    if (!worker) break;
    run_on(*worker, take(*call));
  }
  if (!retired_) return;
  queue_.empty() ? retire() : top_up_after(Seconds(0));
  core_.changed();
}

void Service::abandon(Call& call) {
  call.holder = nullptr;
  queue_.remove(call);
  dispatch_soon();
}

void Service::expire(Call& call) {
  call.give_up(call.deadline_error(fmt::format("before it had started; the service \"{}\" was {}",
                                               name_, serving() ? "busy" : "starting")));
}

void Service::each_server(const std::function<void(const Peer&)>& visit) const {
  for (const auto& worker : workers_) visit(*worker);
}

}  // namespace tracewire::daemon
