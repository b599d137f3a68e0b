// pyhost/objects.hpp: what cannot travel, as the TW_OBJECT that a ref holds.
#pragma once

#include "pyhost/object.hpp"

#include <tracewire/value.h>

namespace tracewire::pyhost {

inline constexpr const char* python_tag = "python";

// One reference to a tw_object, which may be dropped without the GIL.
using Kept = std::shared_ptr<const tw_object>;

// Each undoes the other. A plugin's object is a capsule in Python, good only for handing back.
Kept keep(PyObject* object);
PyRef kept_object(const tw_object& object);

}  // namespace tracewire::pyhost
