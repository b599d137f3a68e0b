#include "pyhost/object.hpp"

#include "pyhost/bridge.hpp"
#include "pyhost/frames.hpp"
#include "pyhost/handler.hpp"
#include "pyhost/interpreter.hpp"
#include "pyhost/invocation.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>

namespace tracewire::pyhost {
namespace {

constexpr double longest_wait_seconds = 3600;

Import start_process{"tracewire._worker.process", "start"};
Import end_process{"tracewire._worker.process", "shut_down"};
Import load_file{"tracewire._worker.loading", "load"};
Import prepare_loops{"tracewire._worker.coroutines", "prepare"};
Import turn_loops{"tracewire._worker.coroutines", "turn"};

// Runs Python code of our own that has no call to fail.
template <class Body>
void run_or_log(const Body& body) {
  const Gil gil;
  const Scope ours(nullptr);
  try {
    body();
  } catch (...) {
    set_current_error();
    PyErr_WriteUnraisable(nullptr);
  }
}

class Python final : public host::Runtime {
public:
  void load(const std::string& path, host::Table& table) override {
    const Gil gil;
    try {
      const PyRef handlers = load_file(checked(PyUnicode_DecodeFSDefault(path.c_str())).get());
      for (Py_ssize_t i = 0; i < PyList_Size(handlers.get()); ++i)
        table.add(make_function(PyList_GetItem(handlers.get(), i)), path);
    } catch (...) {
      throw wire::Failure(current_error(""));
    }
  }

  bool wait(std::span<const pollfd> fds, bool block) override {
    if (!has_coroutines()) return false;
    std::vector<pollfd> watched(fds.begin(), fds.end());
    double idle = longest_wait_seconds;
    run_or_log([&] {
      const PyRef plan = prepare_loops();
      idle = std::min(idle, PyFloat_AsDouble(PyTuple_GetItem(plan.get(), 0)));
      PyObject* descriptors = PyTuple_GetItem(plan.get(), 1);
      for (Py_ssize_t i = 0; i < PyList_Size(descriptors); ++i)
        watched.push_back({PyObject_AsFileDescriptor(PyList_GetItem(descriptors, i)), POLLIN, 0});
    });
    if (idle > 0) {
      const int timeout = block ? static_cast<int>(std::ceil(idle * 1000)) : 0;
      const int ready = poll(watched.data(), watched.size(), timeout);
      const auto loops = std::span(watched).subspan(fds.size());
      const bool stirred =
          std::any_of(loops.begin(), loops.end(), [](const pollfd& fd) { return fd.revents != 0; });
      // A turn costs more than a plain call, so it is not taken for the worker's own descriptors.
      if (!stirred && (ready > 0 || !block)) return true;
    }
    run_or_log([] { turn_loops(); });
    return true;
  }

  void interrupt() override { Scope::interrupt(); }

  std::vector<Value::List> stack(pthread_t thread) override { return frames_of_thread(thread); }

  void dump_stack(int fd) noexcept override { dump_own_stack(fd); }

  void shut_down() override {
    run_or_log([] { end_process(); });
  }
};

}  // namespace

std::unique_ptr<host::Runtime> start_python(const Settings& settings, host::Server& server) {
  become_worker(server);
  start_interpreter(settings);
  Value error;
  try {
    start_process(make_bridge().get(), checked(PyLong_FromLong(stop_signal())).get());
  } catch (...) {
    error = current_error("");
  }
  worker().serving_state = PyEval_SaveThread();
  if (!error.is_nil()) throw wire::Failure(std::move(error));

  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, stop_signal());
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  return std::make_unique<Python>();
}

}  // namespace tracewire::pyhost
