#include "daemon/workspace/lane.hpp"

namespace tracewire::daemon {

Lane::~Lane() {
  for (const auto& job : jobs_) {
    job->stop = true;
    const std::lock_guard finished(job->running);
    job->dropped = true;
    job->work = nullptr;
    job->done = nullptr;
  }
}

std::shared_ptr<disk::Stop> Lane::add(Work work, Done done) {
  const auto job = jobs_.emplace_back(std::make_shared<Job>());
  job->work = std::move(work);
  job->done = std::move(done);
  if (jobs_.size() == 1) run_first();
  return {job, &job->stop};
}

void Lane::add(std::function<void()> chore) {
  add(
      [chore = std::move(chore)](const disk::Stop& /*stop*/) {
        chore();
        return Value();
      },
      [](const Value& /*error*/, const Value& /*result*/) {});
}

void Lane::run_first() {
  const std::shared_ptr<Job> job = jobs_.front();
  const auto work = [job] {
    const std::lock_guard running(job->running);
    job->error = job->stop ? wire::own_error("Cancelled", "the work was given up")
                           : disk::failure_of([&] { job->result = job->work(job->stop); });
    job->work = nullptr;  // What it holds may have files to remove.
  };
  loop_.offload(work, [this, job] {
    if (job->dropped) return;
    jobs_.pop_front();
    if (!jobs_.empty()) run_first();
    std::exchange(job->done, nullptr)(job->error, std::exchange(job->result, {}));
  });
}

}  // namespace tracewire::daemon
