// client/cpp/logins.hpp: reads the logins that `tracewire login` stores.
//
// A file is lines of `key=value`: `format=1`, `url`, and where given `token` and `ca`. Other keys
// are ignored. No error quotes any of its text.
#pragma once

#include <string>
#include <string_view>

namespace tracewire::sdk {

struct Login {
  std::string url;
  std::string token{};  // Empty if it has none, as is `ca`.
  std::string ca{};
};

// No such name can be a URL, or lead out of the folder.
bool is_login_name(std::string_view text);

// Throws std::invalid_argument if it is missing, damaged, or open to other users.
Login load_login(const std::string& name);

// Empty if it is not set.
std::string environment_value(const char* name);

}  // namespace tracewire::sdk
