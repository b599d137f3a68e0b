// pyhost/instrument.hpp: a Python class as a host::Instrument.
#pragma once

#include "pyhost/object.hpp"

#include "host/instrument.hpp"

namespace tracewire::pyhost {

// What it gives is called without the GIL.
host::Table::MakeInstrument instrument_maker(PyObject* kind);

}  // namespace tracewire::pyhost
