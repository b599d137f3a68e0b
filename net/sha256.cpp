#include "net/sha256.hpp"

#include <array>

namespace tracewire::net {

Sha256& Sha256::add(std::string_view bytes) {
  SHA256Update(&state_, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  return *this;
}

std::string Sha256::hex() const {
  SHA2_CTX ending = state_;
  std::array<char, SHA256_DIGEST_STRING_LENGTH> text{};
  return SHA256End(&ending, text.data());
}

}  // namespace tracewire::net
