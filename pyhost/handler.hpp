// pyhost/handler.hpp: a Python function as a host::Function.
#pragma once

#include "pyhost/object.hpp"

#include "host/function.hpp"

namespace tracewire::pyhost {

// `handler` is a Handler of _worker/signatures.py.
std::unique_ptr<host::Function> make_function(PyObject* handler);

// Whether a coroutine has ever been started. Needs no GIL.
bool has_coroutines();

}  // namespace tracewire::pyhost
