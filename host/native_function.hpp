// host/native_function.hpp: the host's side of the plugin ABI.
#pragma once

#include <tracewire/plugin_abi.h>

#include "host/function.hpp"

#include <memory>
#include <string>

namespace tracewire::host {

// Runs the plugin's `load`, and adds what it defines as `name.…`. Each of those holds `lease`.
// Throws a wire::Failure with what the plugin failed with, or what is wrong with a definition.
void define_plugin(const tw_plugin& plugin, const std::string& name, const std::string& origin,
                   std::shared_ptr<void> lease, Server& server, Table& table);

}  // namespace tracewire::host
