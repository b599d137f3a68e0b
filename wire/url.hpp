// wire/url.hpp: the addresses that daemons listen on and clients connect to.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tracewire::wire {

constexpr std::uint16_t default_port = 7411;

// A dead TCP link is noticed after idle + interval * count seconds, on both ends.
constexpr int keepalive_idle_seconds = 5;
constexpr int keepalive_interval_seconds = 2;
constexpr int keepalive_count = 5;
constexpr int dead_link_seconds =
    keepalive_idle_seconds + keepalive_interval_seconds * keepalive_count;

struct Url {
  std::string host;  // Without an IPv6 address's brackets.
  std::uint16_t port = default_port;
  std::string path;  // Of a Unix socket.

  // Throws std::invalid_argument, with the URL and what is wrong with it.
  static Url parse(std::string_view text);
  [[nodiscard]] bool is_unix() const { return !path.empty(); }
  [[nodiscard]] std::string text() const;
  bool operator==(const Url&) const = default;
};

}  // namespace tracewire::wire
