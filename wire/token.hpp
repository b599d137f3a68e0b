// wire/token.hpp: reads msgpack one token at a time.
//
// msgpack-c writes our bytes, but its unpacker does not read them: it stops at 32 levels, fixed
// when it was built, allocates by a declared count, and cannot step over a value undecoded.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tracewire::wire {

enum class Type { nil, boolean, integer, negative, real, string, bytes, ext, array, map, invalid };

struct Token {
  Type type = Type::invalid;
  std::uint8_t header_bytes = 0;
  std::int8_t ext = 0;
  std::uint64_t number = 0;  // The value's bits, a length in bytes, or a count of items or pairs.

  [[nodiscard]] bool whole() const { return header_bytes > 0; }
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

// The token at the start of `bytes`; invalid if its header is not whole yet. Every
// message is read several times, and a Token travels in registers where an optional one would not.
Token long_token(std::string_view bytes);
inline Token peek_token(std::string_view bytes) {
  if (bytes.empty()) return {};
  const auto lead = static_cast<std::uint8_t>(bytes[0]);
  if (lead < 0x80) return {Type::integer, 1, 0, lead};
  if (lead < 0x90) return {Type::map, 1, 0, lead & 0x0fU};
  if (lead < 0xa0) return {Type::array, 1, 0, lead & 0x0fU};
  if (lead < 0xc0) return {Type::string, 1, 0, lead & 0x1fU};
  return long_token(bytes);
}

// Walks over untrusted bytes. Throws a Failure where they end early or are no msgpack.
class Cursor {
public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] Token peek() const {
    const Token token = peek_token(rest_);
    if (token.type == Type::invalid) refuse(token);
    return token;
  }
  // Steps over the header only.
  Token next() {
    const Token token = peek();
    rest_.remove_prefix(token.header_bytes);
    return token;
  }
  std::string_view take(std::uint64_t bytes) {
    if (bytes > rest_.size()) refuse({});
    const std::string_view taken = rest_.substr(0, static_cast<std::size_t>(bytes));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view skip();  // Steps over one whole value, and gives its bytes.
  [[nodiscard]] std::string_view rest() const { return rest_; }

private:
  [[noreturn]] static void refuse(Token invalid);

  std::string_view rest_;
};

// The encoded value under `key` in an encoded map; empty if there is none.
std::string_view peek_entry(std::string_view map, std::string_view key);
// The string under `key` in an encoded map, without decoding the rest; empty if there is none.
std::string_view peek_text(std::string_view map, std::string_view key);

}  // namespace tracewire::wire
