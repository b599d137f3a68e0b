#include "pyhost/bridge.hpp"

#include <fmt/core.h>

#include "host/caller.hpp"
#include "pyhost/calls.hpp"
#include "pyhost/frames.hpp"
#include "pyhost/incoming.hpp"
#include "pyhost/outgoing.hpp"
#include "wire/codec.hpp"
#include "wire/extension.hpp"

namespace tracewire::pyhost {
namespace {

using CallerHandle = Capsule<std::shared_ptr<host::Caller>>;
// A debugger's hold on its call, which in turn owns the debugger.
using WeakHandle = Capsule<std::weak_ptr<Invocation>>;

constexpr std::size_t most_default_bytes = 4096;

Import clean_up{"tracewire._worker.calls", "clean_up"};

PyRef none() { return share(Py_None); }
PyRef boolean(bool flag) { return share(flag ? Py_True : Py_False); }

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
PyRef deliver(const std::shared_ptr<Invocation>& invocation,
              void (Outcome::*how)(host::Call&) const, const Body& body) {
  const Scope ours(nullptr);
  Outgoing outgoing;
  Outcome outcome;
  outcome.take(outgoing, invocation, body);
  {
    const WithoutGil unlocked;
    (outcome.*how)(*invocation->call);
  }
  return boolean(!invocation->call->ended());
}

// finish(call, result)
PyRef finish(Objects given) {
  const auto& invocation = Handle::unwrap(given[0]);
  return deliver(invocation, &Outcome::finish,
                 [&](Outgoing& out) { return out.last_result(*invocation, given[1]); });
}

// emit(call, item)
PyRef emit(Objects given) {
  const auto& invocation = Handle::unwrap(given[0]);
  return deliver(invocation, &Outcome::emit, [&](Outgoing& out) {
    return out.result(invocation->name(), given[1], fmt::format("item {}", ++invocation->items));
  });
}

// fail(call, exception)
PyRef fail(Objects given) {
  const auto& invocation = Handle::unwrap(given[0]);
  if (invocation->call->ended()) {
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

// caller(): a handle, and the caller's description.
PyRef caller(Objects) {
  const std::shared_ptr<Invocation> own = own_call();
  std::shared_ptr<host::Caller> found = own ? own->call->caller() : nullptr;
  if (!own && !worker().forked) {
    const WithoutGil unlocked;
    found = worker().server->caller(nullptr);
  }
  if (!found) raise_misuse("tracewire.caller() works only while a client's call runs");
  detail::Arena arena;
  const PyRef description = object_of(detail::to_view(found->description, arena));
  return checked(PyTuple_Pack(2, CallerHandle::wrap(found).get(), description.get()));
}

// on_disconnect(what caller() gave, function)
PyRef on_disconnect(Objects given) {
  if (worker().forked) raise_misuse("a process that a handler has forked cannot watch its caller");
  host::Caller& client = *CallerHandle::unwrap(given[0]);
  const std::shared_ptr<PyObject> function = FreeRef(Py_NewRef(given[1]));
  const auto run = [function] {
    const Gil gil;
    const Scope ours(nullptr);
    try {
      clean_up(function.get());
      return Value();
    } catch (...) {
      return current_error("");
    }
  };
  {
    const WithoutGil unlocked;
    client.on_disconnect(run);
  }
  return none();
}

const tw_callback* terminal_of(const std::shared_ptr<Invocation>& invocation) {
  const bool open = invocation && !worker().forked && !invocation->call->ended();
  return open ? invocation->call->terminal() : nullptr;
}

// debugged(): the call for which this thread works, if it has the option `debug`.
PyRef debugged(Objects) {
  std::shared_ptr<Invocation> invocation = own_call();
  if (!invocation) invocation = Scope::serving();
  return terminal_of(invocation) ? WeakHandle::wrap(invocation) : none();
}

// terminal(what debugged() gave): a handle for call_back(), or None once the call has ended.
PyRef terminal(Objects given) {
  const std::shared_ptr<Invocation> invocation = WeakHandle::unwrap(given[0]).lock();
  const tw_callback* callback = terminal_of(invocation);
  return callback ? Capsule<CallbackHandle>::wrap({*callback, invocation}) : none();
}

// is_interruptible(what debugged() gave)
PyRef is_interruptible(Objects given) {
  const std::shared_ptr<Invocation> invocation = WeakHandle::unwrap(given[0]).lock();
  return boolean(invocation && invocation->call->function().traits.interruptible);
}

// attach(what debugged() gave, debugger): the call's debugger, which is this one if it had none.
PyRef attach(Objects given) {
  const std::shared_ptr<Invocation> invocation = WeakHandle::unwrap(given[0]).lock();
  if (!invocation || invocation != Scope::current()) return share(given[1]);
  return share(invocation->attach(given[1]));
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
                                  method<caller, 0>("caller"),
                                  method<on_disconnect, 2>("on_disconnect"),
                                  method<debugged, 0>("debugged"),
                                  method<terminal, 1>("terminal"),
                                  method<is_interruptible, 1>("is_interruptible"),
                                  method<attach, 2>("attach"),
                                  {}};
  PyRef module = checked(PyModule_New("tracewire._worker.bridge"));
  check(PyModule_AddFunctions(module.get(), methods));
  return module;
}

}  // namespace tracewire::pyhost
