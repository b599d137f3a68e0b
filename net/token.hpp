// net/token.hpp: the string that lets a client in, `tw1_SECRET_FINGERPRINT`.
//
// Nothing here puts a token, or any part of one, into an error.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

namespace tracewire::net {

struct Token {
  std::string text;         // The whole, as it goes into the hello.
  std::string fingerprint;  // SHA-256 of the daemon's certificate, in lower-case hex.

  // Empty if it is no token. White space around it, as a file or a paste leaves, is dropped.
  static std::optional<Token> parse(std::string_view given) {
    constexpr std::string_view prefix = "tw1_";
    constexpr std::string_view space = " \t\r\n";
    constexpr std::size_t fingerprint_digits = 64;
    constexpr std::size_t most_bytes = 512;
    const auto is_hex = [](std::string_view part) {
      return !part.empty() && part.find_first_not_of("0123456789abcdef") == std::string_view::npos;
    };
    given = given.substr(0, given.find_last_not_of(space) + 1);
    if (!given.empty()) given.remove_prefix(given.find_first_not_of(space));
    const std::size_t cut = given.rfind('_');
    if (!given.starts_with(prefix) || cut < prefix.size() || given.size() > most_bytes)
      return std::nullopt;
    const std::string_view pin = given.substr(cut + 1);
    if (!is_hex(given.substr(prefix.size(), cut - prefix.size())) || !is_hex(pin) ||
        pin.size() != fingerprint_digits)
      return std::nullopt;
    return Token{std::string(given), std::string(pin)};
  }
};

// For an error or a log entry that a token may have strayed into.
inline std::string without_tokens(std::string_view text) {
  constexpr std::string_view prefix = "tw1_";
  constexpr std::size_t least_digits = 16;
  std::string clean;
  for (std::size_t at = 0; (at = text.find(prefix)) != std::string_view::npos;) {
    const std::string_view word = text.substr(
        at, std::min(text.size(), text.find_first_not_of("0123456789abcdef_", at + prefix.size())) -
                at);
    clean.append(text.substr(0, at))
        .append(word.size() < prefix.size() + least_digits ? word : "<token>");
    text.remove_prefix(at + word.size());
  }
  return clean.append(text);
}

}  // namespace tracewire::net
