// host/native_error.hpp: makes a whole error frame of what a plugin says about an error.
#pragma once

#include <tracewire/plugin_abi.h>

#include <tracewire/value.hpp>

#include <string>

namespace tracewire::host {

// Call it on the plugin's own stack, which is the error's if it is no C++ exception.
Value native_error(const tw_error& error, const std::string& host, const std::string& call);

}  // namespace tracewire::host
