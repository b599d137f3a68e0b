// host/native_function.hpp: the host's side of the plugin ABI.
#pragma once

#include <tracewire/plugin_abi.h>

#include "host/function.hpp"

#include <memory>
#include <vector>

namespace tracewire::host {

// Runs the plugin's `load`, and gives the functions that it defined. Throws a wire::Failure with
// what the plugin failed with, or what is wrong with a definition.
std::vector<std::unique_ptr<Function>> functions_of(const tw_plugin& plugin, Server& server);

}  // namespace tracewire::host
