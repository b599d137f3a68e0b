// pyhost/bridge.hpp: the module through which the package's Python half reaches the worker.
#pragma once

#include "pyhost/object.hpp"

namespace tracewire::pyhost {

// It cannot be imported; the package keeps it as `_handlers.worker`.
PyRef make_bridge();

}  // namespace tracewire::pyhost
