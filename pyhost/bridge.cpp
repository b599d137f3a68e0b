#include "pyhost/bridge.hpp"

#include <fmt/core.h>

#include "host/stack.hpp"
#include "pyhost/frames.hpp"
#include "pyhost/handler.hpp"
#include "pyhost/incoming.hpp"
#include "pyhost/outgoing.hpp"
#include "wire/codec.hpp"
#include "wire/extension.hpp"

namespace tracewire::pyhost {
namespace {

using Objects = std::span<PyObject* const>;
using Handle = Capsule<std::shared_ptr<Invocation>>;
using Canceller = Capsule<std::function<void()>>;

constexpr std::size_t most_default_bytes = 4096;

Import swap_running_loop{"tracewire._worker.calls", "swap_running_loop"};
Import current_call{"tracewire._worker.coroutines", "current_call"};

PyRef none() { return share(Py_None); }
PyRef boolean(bool flag) { return share(flag ? Py_True : Py_False); }

[[noreturn]] void raise_misuse(const std::string& text) {
  PyErr_SetObject(PyExc_RuntimeError, make_str(text).get());
  throw PythonError{};
}

void refuse_if_forked(std::string_view callee) {
  if (worker().forked)
    raise_misuse(fmt::format("cannot call {} from a process that a handler has forked", callee));
}

// The open call for which this thread or task works. Null leaves it to the server.
std::shared_ptr<Invocation> parent_of_call(std::string_view callee) {
  refuse_if_forked(callee);
  std::shared_ptr<Invocation> parent = Scope::current();
  if (!parent && has_coroutines()) {
    PyObject* handle = nullptr;
    check(PyContextVar_Get(current_call.get(), nullptr, &handle));
    if (const PyRef held{handle}) parent = Handle::unwrap(handle);
  }
  return parent && !parent->call->ended() ? parent : nullptr;
}

// For a callback or a subtask that has raised. If it was interrupted, the handler is yet to be
// told.
[[noreturn]] void pass_on_error(Invocation* owner) {
  PyRef error = take_exception();
  if (owner && is_interruption(error.get())) owner->told_to_stop = false;
  set_exception(std::move(error));
  throw PythonError{};
}

// A callable that a handler has passed to another function.
struct Callable {
  PyObject* object;
  std::shared_ptr<Invocation> owner;  // May be null.

  [[nodiscard]] std::string name() const { return owner ? owner->name() : "tracewire.call"; }

  PyRef run(const tw_value& args, const tw_value& kwargs) const {
    const std::string label = name() + "'s callback";
    Incoming incoming(label, "ArgumentError");
    const tw_value tuple = detail::items_view(TW_TUPLE, args.as.items, args.size);
    const PyRef positional = incoming.object(tuple, nullptr, [] { return "arguments"; });
    const PyRef named = incoming.object(kwargs, nullptr, [] { return "keywords"; });
    const Scope scope(owner);
    PyRef result(PyObject_Call(object, positional.get(), named.get()));
    if (!result) pass_on_error(owner.get());
    return result;
  }

  static void call(void* held, const tw_value* args, const tw_value* kwargs, tw_reply reply) {
    const auto& self = *static_cast<const Callable*>(held);
    Outgoing outgoing;
    Outcome outcome;
    const auto body = [&] {
      const Gil gil;
      outcome.take(outgoing, self.name(), [&](Outgoing& out) {
        return out.result(self.name(), self.run(*args, *kwargs).get(), "its callback's result");
      });
    };
    self.owner ? host::run_marked(self.owner->call->function(), body) : body();
    outcome.reply(reply);
  }
};

Outgoing::MakeCallback callbacks_of(const std::shared_ptr<Invocation>& owner) {
  return [owner](PyObject* object, detail::Arena& arena) {
    return tw_callback{&arena.hold(Callable{object, owner}), Callable::call};
  };
}

// What a call brought back: one of the two is nil.
struct Answer {
  Value error;
  PyRef result;

  void take(std::string_view callee, const tw_value* failure, const tw_value* value) {
    if (failure) {
      error = detail::to_value(*failure);
      return;
    }
    try {
      result = Incoming(callee, "ReturnError").object(*value, nullptr, [] { return "result"; });
    } catch (...) {
      error = current_error(callee);
    }
  }
};

// While a thread waits, other handlers run on it. They must see neither its event loop nor the
// exception that it is handling.
class Aside {
public:
  Aside()
      : loop_(swap_running_loop(Py_None)), handling_(std::exchange(state_->exc_info, &blank_)) {}
  Aside(const Aside&) = delete;
  Aside& operator=(const Aside&) = delete;
  ~Aside() {
    state_->exc_info = handling_;
    Py_XDECREF(blank_.exc_value);
    if (loop_.get() == Py_None) return;
    if (!PyRef(PyObject_CallOneArg(swap_running_loop.get(), loop_.get())))
      PyErr_WriteUnraisable(nullptr);
  }

private:
  PyThreadState* const state_ = PyThreadState_Get();
  _PyErr_StackItem blank_{};
  const PyRef loop_;
  _PyErr_StackItem* const handling_;
};

using Send = std::function<void(const tw_value& args, const tw_value& kwargs, const host::Reply&)>;

// A blocking call, which `send` makes without the GIL.
PyRef wait_for(const std::string& callee, const std::shared_ptr<Invocation>& parent, PyObject* args,
               PyObject* kwargs, const Outgoing::MakeCallback& make_callback, const Send& send) {
  Answer answer;
  PyRef error;
  try {
    const Scope ours(nullptr);
    Outgoing outgoing;
    const auto views = outgoing.arguments(callee, args, kwargs, make_callback);
    const Aside aside;
    const WithoutGil unlocked;
    send(views[0], views[1], [&](const tw_value* failure, const tw_value* result) {
      const Gil gil;
      answer.take(callee, failure, result);
    });
    if (!answer.result) throw wire::Failure(std::move(answer.error));
  } catch (...) {
    set_current_error();
    error = take_exception();
  }
  // Last of all, since no signal was sent for a request to stop that came meanwhile.
  if (parent && parent == Scope::current()) raise_if_stopped(*parent);
  if (!error) return std::move(answer.result);
  set_exception(std::move(error));
  throw PythonError{};
}

// call(name, args, kwargs)
PyRef call(Objects given) {
  const std::string name = utf8_of(given[0]);
  const auto parent = parent_of_call(name);
  return wait_for(name, parent, given[1], given[2], callbacks_of(parent),
                  [&](const tw_value& args, const tw_value& kwargs, const host::Reply& reply) {
                    host::Call* on_behalf = parent ? parent->call.get() : nullptr;
                    worker().server->call(on_behalf, name, args, kwargs, reply);
                  });
}

// call_back(handle, args, kwargs)
PyRef call_back(Objects given) {
  const CallbackHandle& handle = Capsule<CallbackHandle>::unwrap(given[0]);
  const std::string name = handle.owner->name() + "'s callback";
  refuse_if_forked(name);
  if (handle.owner->call->ended())
    raise_misuse(fmt::format("cannot call {}: the call that it was passed to has ended", name));
  const auto done = [](void* reply, const tw_value* error, const tw_value* result) {
    (*static_cast<host::Reply*>(reply))(error, result);
  };
  return wait_for(name, handle.owner, given[1], given[2], nullptr,
                  [&](const tw_value& args, const tw_value& kwargs, host::Reply reply) {
                    handle.callback.call(handle.callback.self, &args, &kwargs, {&reply, done});
                  });
}

// call_async(name, args, kwargs, reply): later calls reply(error frame, result).
PyRef call_async(Objects given) {
  const std::string name = utf8_of(given[0]);
  const auto parent = parent_of_call(name);
  const Scope ours(nullptr);
  const auto outgoing = std::make_shared<Outgoing>();  // It keeps the callbacks until the reply.
  const auto views = outgoing->arguments(name, given[1], given[2], callbacks_of(parent));
  const std::shared_ptr<PyObject> target = FreeRef(Py_NewRef(given[3]));
  const auto reply = [name, outgoing, target](const tw_value* error, const tw_value* result) {
    const Gil gil;
    try {
      Answer answer;
      answer.take(name, error, result);
      detail::Arena arena;
      invoke(target.get(), object_of(detail::to_view(answer.error, arena)).get(),
             answer.result ? answer.result.get() : Py_None);
    } catch (...) {
      set_current_error();
      PyErr_WriteUnraisable(target.get());
    }
  };
  std::function<void()> cancel;
  {
    const WithoutGil unlocked;
    host::Call* on_behalf = parent ? parent->call.get() : nullptr;
    cancel = worker().server->call_async(on_behalf, name, views[0], views[1], reply);
  }
  return Canceller::wrap(std::move(cancel));
}

// cancel(what call_async gave)
PyRef cancel(Objects given) {
  if (const auto& give_up = Canceller::unwrap(given[0])) {
    const WithoutGil unlocked;
    give_up();
  }
  return none();
}

// step(call, function, *args): runs a part of a coroutine's call.
PyRef step(Objects given) {
  const std::shared_ptr<Invocation> invocation = Handle::unwrap(given[0]);
  PyRef result;
  const auto advance = [&](const std::shared_ptr<Invocation>& on_behalf) {
    const Scope scope(on_behalf);
    result.reset(PyObject_Vectorcall(given[1], given.data() + 2, given.size() - 2, nullptr));
  };
  if (invocation->call->ended()) {
    advance(nullptr);
  } else {
    const WithoutGil unlocked;
    invocation->call->run([&] {
      const Gil gil;
      advance(invocation);
    });
  }
  if (!result) pass_on_error(invocation.get());
  return result;
}

// Gives whether the call is still open.
template <class Body>
PyRef deliver(Invocation& invocation, void (Outcome::*how)(host::Call&) const, const Body& body) {
  const Scope ours(nullptr);
  Outgoing outgoing;
  Outcome outcome;
  outcome.take(outgoing, invocation.name(), body);
  {
    const WithoutGil unlocked;
    (outcome.*how)(*invocation.call);
  }
  return boolean(!invocation.call->ended());
}

// finish(call, result)
PyRef finish(Objects given) {
  Invocation& invocation = *Handle::unwrap(given[0]);
  return deliver(invocation, &Outcome::finish,
                 [&](Outgoing& out) { return out.result(invocation.name(), given[1]); });
}

// emit(call, item)
PyRef emit(Objects given) {
  Invocation& invocation = *Handle::unwrap(given[0]);
  return deliver(invocation, &Outcome::emit, [&](Outgoing& out) {
    return out.result(invocation.name(), given[1], fmt::format("item {}", ++invocation.items));
  });
}

// fail(call, exception)
PyRef fail(Objects given) {
  Invocation& invocation = *Handle::unwrap(given[0]);
  if (invocation.call->ended()) {
    set_exception(share(given[1]));
    PyErr_WriteUnraisable(nullptr);
    return none();
  }
  return deliver(invocation, &Outcome::finish, [&](Outgoing&) -> tw_value {
    set_exception(share(given[1]));
    throw PythonError{};
  });
}

// claim_stop(call): whether it falls to the caller to tell the handler to stop.
PyRef claim_stop(Objects given) {
  return boolean(!Handle::unwrap(given[0])->told_to_stop.exchange(true));
}

// on_stop_signal(number, frame)
PyRef on_stop_signal(Objects given) {
  const auto invocation = Scope::current();
  if (!invocation) return none();
  // A coroutine that is on its way to an await is better cancelled there.
  if (invocation->call->function().traits.async && is_machinery(given[1])) return none();
  raise_if_stopped(*invocation);
  return none();
}

PyRef settle_output(Objects) {
  if (!worker().forked) {
    const WithoutGil unlocked;
    worker().server->settle_output();
  }
  return none();
}

// remember_source(path, bytes)
PyRef remember(Objects given) {
  remember_source(utf8_of(given[0]), std::string(bytes_of(given[1])));
  return none();
}

// is_small_value(object): whether a description may hold it.
PyRef is_small_value(Objects given) {
  wire::Encoding how;
  how.limits.max_body_bytes = most_default_bytes;
  try {
    Outgoing outgoing;
    return boolean(wire::encode_result(outgoing.view(given[0]), how).size() <= most_default_bytes);
  } catch (const wire::Refusal&) {
    return boolean(false);
  } catch (const wire::Failure&) {
    return boolean(false);
  }
}

// Only the package calls these, so the count is all that is checked.
template <PyRef (*body)(Objects), Py_ssize_t least>
PyMethodDef method(const char* name) {
  const _PyCFunctionFast entry = [](PyObject*, PyObject* const* given, Py_ssize_t count) {
    try {
      if (count < least) raise_misuse("too few arguments for the worker");
      return body({given, static_cast<std::size_t>(count)}).release();
    } catch (...) {
      set_current_error();
      return static_cast<PyObject*>(nullptr);
    }
  };
  return {name, _PyCFunction_CAST(entry), METH_FASTCALL, nullptr};
}

}  // namespace

PyRef make_bridge() {
  static PyMethodDef methods[] = {method<call, 3>("call"),
                                  method<call_back, 3>("call_back"),
                                  method<call_async, 4>("call_async"),
                                  method<cancel, 1>("cancel"),
                                  method<step, 2>("step"),
                                  method<finish, 2>("finish"),
                                  method<emit, 2>("emit"),
                                  method<fail, 2>("fail"),
                                  method<claim_stop, 1>("claim_stop"),
                                  method<on_stop_signal, 2>("on_stop_signal"),
                                  method<settle_output, 0>("settle_output"),
                                  method<remember, 2>("remember_source"),
                                  method<is_small_value, 1>("is_small_value"),
                                  {}};
  PyRef module = checked(PyModule_New("tracewire._worker.bridge"));
  check(PyModule_AddFunctions(module.get(), methods));
  return module;
}

}  // namespace tracewire::pyhost
