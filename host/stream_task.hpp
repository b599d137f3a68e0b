// host/stream_task.hpp: makes a Task of a function that writes its items in a loop.
//
// The function has a thread of its own, and takes turns with the serving thread: it runs only
// inside resume() and stop(), so handlers still run one at a time.
#pragma once

#include "host/function.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace tracewire::host {

class StreamTask final : public Task {
public:
  // `body` ends the call before it returns, and does not throw.
  StreamTask(std::shared_ptr<Call> call, std::function<void(StreamTask&)> body)
      : call_(std::move(call)), body_(std::move(body)) {}
  ~StreamTask() override;

  void resume() override;
  void stop() override;
  [[nodiscard]] std::optional<pthread_t> thread() const override;

  // For the body and its threads. Returns at the next resume() or stop(); false from stop() on.
  bool write(const tw_value& item);
  [[nodiscard]] bool stopping() const { return stopping_; }

private:
  // Lets the body run until it writes or returns. Gives the item, if any.
  const tw_value* give_turn();

  std::shared_ptr<Call> call_;
  std::function<void(StreamTask&)> body_;
  std::thread thread_;
  std::atomic<bool> stopping_ = false;
  std::mutex one_writer_;

  mutable std::mutex mutex_;
  std::condition_variable turn_changed_;
  bool bodys_turn_ = false;
  const tw_value* item_ = nullptr;
  std::optional<pthread_t> running_on_;
};

}  // namespace tracewire::host
