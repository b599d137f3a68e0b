// daemon/worker/worker.hpp: serves a table of functions on its lines, and makes their nested calls.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "daemon/contract.hpp"
#include "daemon/worker/output.hpp"
#include "daemon/worker/scheduler.hpp"
#include "host/function.hpp"

namespace tracewire::worker {

class Served;
using wire::Buffer;

// Starts the interpreter for a service's `tw.load` request, or throws a wire::Failure.
using RuntimeFactory = std::unique_ptr<host::Runtime> (*)(const Value& service, host::Server&);

class Worker final : public host::Server {
public:
  Worker(daemon::Slate& slate, RuntimeFactory start_runtime);

  // Serves until the daemon closes the line.
  void run();

  [[nodiscard]] const std::string& host() const override { return host_; }
  [[nodiscard]] wire::Detail detail() const override { return detail_; }
  void call(host::Call* parent, std::string_view name, const tw_value& args, const tw_value& kwargs,
            const host::Reply& reply) override;
  std::function<void()> call_async(host::Call* parent, std::string_view name, const tw_value& args,
                                   const tw_value& kwargs, host::Reply reply) override;
  [[nodiscard]] host::Call* running() const override;
  void settle_output() override;

  // A request that this worker sent. Its members run with the scheduler's lock held.
  struct Pending {
    std::function<void(wire::Answer&)> answered;
    std::vector<tw_callback> callbacks{};
    const void* waiter = nullptr;  // The wait in which its callbacks run; null if nobody waits.
    pthread_t thread = pthread_self();
  };
  // Needs the lock.
  wire::Id send(Line& line, std::string_view name, Buffer arguments, const wire::Options& options,
                Pending pending);
  wire::Answer send_and_wait(Line& line, std::string_view name, Buffer arguments,
                             const wire::Options& options, std::vector<tw_callback> callbacks);
  // With the lock: interrupts the serving thread's handler if it has been asked to stop, and says
  // so.
  bool interrupt_if_asked();
  // Decodes the answer to a call of `name` for `reply`.
  void deliver(std::string_view name, const wire::Answer& answer, const host::Reply& reply) const;

  daemon::Slate& slate;
  Output output;
  Scheduler scheduler;
  wire::Limits limits;
  // Held while the control thread looks at a task or a thread, so that neither ends under it.
  std::mutex inspection;
  // With the lock: the calls that came over a line and have not ended, and the serving thread's
  // innermost call.
  std::map<std::pair<Line*, wire::Id>, std::shared_ptr<Served>> active;
  Served* innermost = nullptr;
  Line& daemon_line;

  // In a handler's forked child, which must touch neither the lines, the slate nor the lock.
  static inline std::atomic<bool> forked = false;

private:
  struct Nested {
    std::shared_ptr<Served> parent;
    Buffer arguments;
    wire::Options options;
    std::vector<tw_callback> callbacks;
  };
  Nested prepare(host::Call* parent, const tw_value& args, const tw_value& kwargs);

  void take(Line& line, wire::Event& event);
  void accept(Line& line, wire::Incoming incoming);
  void serve(Line& line, const host::Function& function, const wire::Incoming& incoming);
  void call_back(Line& line, const wire::Incoming& incoming);
  Value::List load(const Value& service);
  // Answers with what `body` gives, or with the wire::Failure that it throws.
  void respond(Line& line, wire::Id id, const std::function<wire::Answer()>& body);

  RuntimeFactory start_runtime_;
  std::unique_ptr<host::Runtime> runtime_;
  host::Table table_;
  std::atomic<bool> loaded_ = false;
  std::string host_;
  wire::Detail detail_ = wire::Detail::source;
  std::uint32_t max_call_depth_ = 0;
  std::map<std::pair<Line*, wire::Id>, Pending> pending_;
};

// Answers the daemon's control line on a thread of its own, and ends the process once that closes.
void start_control_thread(Worker& worker);

}  // namespace tracewire::worker
