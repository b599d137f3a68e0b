// pyhost/invocation.hpp: which call each thread is running in Python, how it is asked to stop, and
// how it ends.
#pragma once

#include "pyhost/object.hpp"

#include "host/function.hpp"

#include <atomic>
#include <functional>

namespace tracewire::pyhost {

class Outgoing;

// There is one interpreter in a process, so there is one of these, set before it starts.
struct Worker {
  host::Server* server = nullptr;
  pthread_t serving_thread{};
  PyThreadState* serving_state = nullptr;
  bool forked = false;  // This is a handler's child, which must leave the server alone.
};
Worker& worker();
// Fills that in. Needs no GIL.
void become_worker(host::Server& server);

// One call of a Python handler.
struct Invocation {
  explicit Invocation(std::shared_ptr<host::Call> call) : call(std::move(call)) {}
  [[nodiscard]] const std::string& name() const { return call->function().traits.name; }

  const std::shared_ptr<host::Call> call;
  std::atomic<bool> told_to_stop = false;  // It is told once, so that it can clean up in peace.
  std::size_t items = 0;
};

// While this is the innermost on its thread, the thread runs the user's code for `invocation`, and
// may be interrupted. With none, it runs our own, which never is.
class Scope {
public:
  explicit Scope(std::shared_ptr<Invocation> invocation);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  // Of this thread's innermost scope.
  static std::shared_ptr<Invocation> current();
  // Needs no GIL. Gives `use` the state of `thread`, which lasts meanwhile, and its calls, oldest
  // first; unless the thread has nothing to do with Python.
  static void inspect(pthread_t thread,
                      const std::function<void(PyThreadState*, std::vector<std::string>)>& use);
  // Needs no GIL. Signals the serving thread, if it is running a call that is yet to be told.
  static void interrupt();

private:
  static const Scope* innermost(pthread_t thread);

  const std::shared_ptr<Invocation> invocation_;
  const pthread_t thread_ = pthread_self();
  PyThreadState* const state_ = PyThreadState_Get();
};

int stop_signal();
// Raises tracewire.Interrupted, as a PythonError, if the call should stop and has not been told.
void raise_if_stopped(Invocation& invocation);
bool is_interruption(PyObject* error);

// The exception that is set, with its traceback, leaving none set.
PyRef take_exception();
// Sets an exception as it is; Python's `raise` would replace its context.
void set_exception(PyRef error);
// In a catch block: what was thrown as an error frame, or as the exception that is set. `call` is
// empty while loading. Neither throws.
Value current_error(std::string_view call);
void set_current_error();

// What a call or callback comes to. Made with the GIL, and delivered without.
class Outcome {
public:
  // Runs `body`, which gives the result or throws.
  template <class Body>
  void take(Outgoing& outgoing, std::string_view call, const Body& body) {
    try {
      result_ = body(outgoing);
    } catch (...) {
      error_ = current_error(call);
    }
  }
  [[nodiscard]] bool failed() const { return !error_.is_nil(); }

  void finish(host::Call& call) const { failed() ? call.fail(error_) : call.finish(result_); }
  void emit(host::Call& call) const { failed() ? call.fail(error_) : call.emit(result_); }
  void reply(const tw_reply& to) const;

private:
  tw_value result_{};
  Value error_;
};

}  // namespace tracewire::pyhost
