// pyhost/interpreter.hpp: starts CPython the same way whatever the environment says.
#pragma once

#include "pyhost/python.hpp"

namespace tracewire::pyhost {

// Returns with the GIL held and `tracewire` importable. Throws a wire::Failure.
void start_interpreter(const Settings& settings);

}  // namespace tracewire::pyhost
