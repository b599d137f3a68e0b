// host/loader.hpp: loads native plugins.
#pragma once

#include "host/function.hpp"

#include <string>

namespace tracewire::host {

// Adds the plugin's functions. It is never unloaded, and `server` must outlive every call. Throws a
// wire::Failure with the path and the cause: dlerror's text, a missing entry point, an ABI that is
// too new, or what the plugin threw.
void load_plugin(const std::string& path, Server& server, Table& table);

}  // namespace tracewire::host
