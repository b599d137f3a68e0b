// tracewire/call_info.hpp: a call as an instrument sees it, in a client and in a plugin alike.
#pragma once

#include <tracewire/value.hpp>

#include <cstdint>
#include <string>

namespace tracewire {

// What a Value cannot hold, such as a callback or a ref, stands in it as text: `<callback>`.
struct CallInfo {
  std::string name;
  Value args;            // A list.
  Value kwargs;          // A map.
  std::uint64_t id = 0;  // The same in every hook of one call, and unique in this process.
};

}  // namespace tracewire
