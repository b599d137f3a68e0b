// net/sha256.hpp: checksums of files and tokens. By libmd, so that a build without TLS has them.
#pragma once

#include <sha2.h>

#include <string>
#include <string_view>

namespace tracewire::net {

class Sha256 {
public:
  Sha256() { SHA256Init(&state_); }
  Sha256& add(std::string_view bytes);
  [[nodiscard]] std::string hex() const;  // Of all that was added so far, in lower case.

private:
  SHA2_CTX state_{};
};

}  // namespace tracewire::net
