#include "wire/token.hpp"

#include "wire/error.hpp"

namespace tracewire::wire {
namespace {

// A token whose lead byte is followed by a big-endian number of `width` bytes.
Token with_number(std::string_view bytes, Type type, unsigned width) {
  Token token{type, static_cast<std::uint8_t>(1 + width + (type == Type::ext ? 1 : 0))};
  if (bytes.size() < token.header_bytes) return {};
  for (unsigned i = 1; i <= width; ++i)
    token.number = token.number << 8U | static_cast<std::uint8_t>(bytes[i]);
  if (type == Type::ext) token.ext = static_cast<std::int8_t>(bytes[1 + width]);
  if (type == Type::negative) {
    const std::uint64_t sign = std::uint64_t{1} << (8 * width - 1);
    if ((token.number & sign) == 0) token.type = Type::integer;
    token.number = (token.number ^ sign) - sign;
  }
  return token;
}

}  // namespace

Token long_token(std::string_view bytes) {
  const unsigned lead = static_cast<std::uint8_t>(bytes[0]);
  if (lead >= 0xe0) return Token{Type::negative, 1, 0, std::uint64_t{lead} - 0x100};
  if (lead == 0xc0) return Token{Type::nil, 1};
  if (lead == 0xc1) return Token{Type::invalid, 1};
  if (lead <= 0xc3) return Token{Type::boolean, 1, 0, lead - 0xc2};
  if (lead <= 0xc6) return with_number(bytes, Type::bytes, 1U << (lead - 0xc4));
  if (lead <= 0xc9) return with_number(bytes, Type::ext, 1U << (lead - 0xc7));
  if (lead <= 0xcb) return with_number(bytes, Type::real, 4U << (lead - 0xca));
  if (lead <= 0xcf) return with_number(bytes, Type::integer, 1U << (lead - 0xcc));
  if (lead <= 0xd3) return with_number(bytes, Type::negative, 1U << (lead - 0xd0));
  if (lead <= 0xd8) {
    Token token = with_number(bytes, Type::ext, 0);
    if (token.whole()) token.number = 1U << (lead - 0xd4);
    return token;
  }
  if (lead <= 0xdb) return with_number(bytes, Type::string, 1U << (lead - 0xd9));
  if (lead <= 0xdd) return with_number(bytes, Type::array, 2U << (lead - 0xdc));
  return with_number(bytes, Type::map, 2U << (lead - 0xde));
}

void Cursor::refuse(Token invalid) {
  throw Failure(own_error("ProtocolError", invalid.whole()
                                               ? "the byte 0xc1 is not msgpack"
                                               : "the bytes end in the middle of a value"));
}

std::string_view Cursor::skip() {
  Cursor ahead = *this;
  for (std::uint64_t left = 1; left > 0; --left) {
    const Token token = ahead.next();
    ahead.take(token.payload_bytes());
    left += token.children();
  }
  return take(rest_.size() - ahead.rest_.size());
}

std::string_view peek_entry(std::string_view map, std::string_view key) {
  Cursor cursor(map);
  const Token head = cursor.next();
  for (std::uint64_t i = 0; head.type == Type::map && i < head.number; ++i) {
    Cursor name(cursor.skip());
    const std::string_view value = cursor.skip();
    if (name.next().type == Type::string && name.rest() == key) return value;
  }
  return {};
}

std::string_view peek_text(std::string_view map, std::string_view key) {
  const std::string_view value = peek_entry(map, key);
  const Token token = peek_token(value);
  return token.type == Type::string ? value.substr(token.header_bytes) : std::string_view();
}

}  // namespace tracewire::wire
