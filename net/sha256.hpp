// net/sha256.hpp: checksums of files and tokens.
//
// libmd is always there. OpenSSL uses the processor's own instructions and is several times as
// fast, but costs memory, so it is loaded only once something large is to be summed.
#pragma once

#include <sha2.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace tracewire::net {

class Sha256 {
public:
  Sha256() : Sha256(0) {}
  explicit Sha256(std::uint64_t expected_bytes);
  Sha256& add(std::string_view bytes);
  [[nodiscard]] std::string hex() const;  // Of all that was added so far, in lower case.

private:
  using OpenSslState = std::array<unsigned, 28>;  // Its SHA256_CTX.
  std::variant<SHA2_CTX, OpenSslState> state_;
};

}  // namespace tracewire::net
