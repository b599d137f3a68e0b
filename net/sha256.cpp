#include "net/sha256.hpp"

#include <dlfcn.h>

namespace tracewire::net {
namespace {

constexpr std::uint64_t bytes_worth_openssl = std::uint64_t{256} << 10U;

// OpenSSL 3's low-level calls, whose ABI is fixed. Its newer ones would load a provider too.
struct FastSum {
  int (*init)(void*) = nullptr;
  int (*update)(void*, const void*, std::size_t) = nullptr;
  int (*finish)(void*, void*) = nullptr;

  FastSum() {
    void* const library = TRACEWIRE_TLS ? dlopen("libcrypto.so.3", RTLD_LAZY) : nullptr;
    if (!library) return;
    init = reinterpret_cast<decltype(init)>(dlsym(library, "SHA256_Init"));
    update = reinterpret_cast<decltype(update)>(dlsym(library, "SHA256_Update"));
    finish = reinterpret_cast<decltype(finish)>(dlsym(library, "SHA256_Final"));
  }
  [[nodiscard]] bool usable() const { return init && update && finish; }
};

const FastSum& fast_sum() {
  static const FastSum loaded;
  return loaded;
}

}  // namespace

Sha256::Sha256(std::uint64_t expected_bytes) {
  if (expected_bytes >= bytes_worth_openssl && fast_sum().usable()) {
    fast_sum().init(state_.emplace<OpenSslState>().data());
  } else {
    SHA256Init(&state_.emplace<SHA2_CTX>());
  }
}

Sha256& Sha256::add(std::string_view bytes) {
  if (auto* const state = std::get_if<SHA2_CTX>(&state_)) {
    SHA256Update(state, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  } else {
    fast_sum().update(std::get<OpenSslState>(state_).data(), bytes.data(), bytes.size());
  }
  return *this;
}

std::string Sha256::hex() const {
  auto ending = state_;
  std::array<std::uint8_t, SHA256_DIGEST_LENGTH> digest{};
  if (auto* const state = std::get_if<SHA2_CTX>(&ending)) {
    SHA256Final(digest.data(), state);
  } else {
    fast_sum().finish(digest.data(), std::get<OpenSslState>(ending).data());
  }
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const std::uint8_t byte : digest) text += {digits[byte >> 4U], digits[byte & 15U]};
  return text;
}

}  // namespace tracewire::net
