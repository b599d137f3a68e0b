// wire/token.hpp: reads msgpack one token at a time.
//
// msgpack-c writes our bytes, but its unpacker does not read them: it stops at 32 levels, fixed
// when it was built, allocates by a declared count, and cannot step over a value undecoded.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tracewire::wire {

enum class Type { nil, boolean, integer, negative, real, string, bytes, ext, array, map, invalid };

struct Token {
  Type type = Type::invalid;
  std::uint8_t header_bytes = 1;
  std::int8_t ext = 0;
  std::uint64_t number = 0;  // The value's bits, a length in bytes, or a count of items or pairs.

  [[nodiscard]] std::uint64_t payload_bytes() const {
    return type == Type::string || type == Type::bytes || type == Type::ext ? number : 0;
  }
  [[nodiscard]] std::uint64_t children() const {
    return type == Type::array ? number : type == Type::map ? 2 * number : 0;
  }
  [[nodiscard]] double real() const {
    return header_bytes == 5 ? std::bit_cast<float>(static_cast<std::uint32_t>(number))
                             : std::bit_cast<double>(number);
  }
};

// The token at the start of `bytes`, or nothing if its header is not whole yet.
std::optional<Token> long_token(std::string_view bytes);
inline std::optional<Token> peek_token(std::string_view bytes) {
  if (bytes.empty()) return std::nullopt;
  const auto lead = static_cast<std::uint8_t>(bytes[0]);
  if (lead < 0x80) return Token{Type::integer, 1, 0, lead};
  if (lead < 0x90) return Token{Type::map, 1, 0, lead & 0x0fU};
  if (lead < 0xa0) return Token{Type::array, 1, 0, lead & 0x0fU};
  if (lead < 0xc0) return Token{Type::string, 1, 0, lead & 0x1fU};
  return long_token(bytes);
}

// Walks over untrusted bytes. Throws a Failure where they end early or are no msgpack.
class Cursor {
public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] Token peek() const;
  Token next();  // Steps over the header only.
  std::string_view take(std::uint64_t bytes);
  std::string_view skip();  // Steps over one whole value, and gives its bytes.
  [[nodiscard]] std::string_view rest() const { return rest_; }

private:
  std::string_view rest_;
};

// The string under `key` in an encoded map, without decoding the rest; empty if there is none.
std::string_view peek_text(std::string_view map, std::string_view key);

}  // namespace tracewire::wire
