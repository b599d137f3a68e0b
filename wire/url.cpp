#include "wire/url.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace tracewire::wire {

Url Url::parse(std::string_view text) {
  constexpr std::string_view tcp = "tcp://";
  constexpr std::string_view local = "unix://";
  constexpr std::size_t max_path_bytes = 107;  // sockaddr_un's
  const auto bad = [text](std::string_view reason) {
    return std::invalid_argument(fmt::format("bad URL \"{}\": {}", text, reason));
  };
  if (std::any_of(text.begin(), text.end(), [](unsigned char c) { return c < 0x20; }))
    throw bad("it has a control character");

  Url url;
  if (text.starts_with(local)) {
    url.path = text.substr(local.size());
    if (url.path.empty()) throw bad("the socket's path is missing");
    if (url.path.size() > max_path_bytes)
      throw bad(fmt::format("a socket's path has at most {} bytes", max_path_bytes));
    return url;
  }
  if (!text.starts_with(tcp)) throw bad("expected tcp://HOST:PORT or unix://PATH");

  std::string_view rest = text.substr(tcp.size());
  if (rest.ends_with('/')) rest.remove_suffix(1);
  if (rest.starts_with('[')) {
    const std::size_t end = rest.find(']');
    if (end == std::string_view::npos) throw bad("the ] after the IPv6 address is missing");
    url.host = rest.substr(1, end - 1);
    rest.remove_prefix(end + 1);
  } else {
    if (rest.find(':') != rest.rfind(':'))
      throw bad("an IPv6 address stands in brackets, as in tcp://[::1]:7411");
    url.host = rest.substr(0, rest.find(':'));
    rest.remove_prefix(url.host.size());
  }
  if (url.host.empty()) throw bad("the host is missing");
  if (url.host.find_first_of("/@?# ") != std::string::npos) throw bad("expected tcp://HOST:PORT");
  if (rest.empty()) return url;
  const char* end = rest.data() + rest.size();
  const auto parsed = std::from_chars(rest.data() + 1, end, url.port);
  if (rest[0] != ':' || parsed.ec != std::errc() || parsed.ptr != end)
    throw bad("the port is a number from 0 to 65535");
  return url;
}

std::string Url::text() const {
  if (is_unix()) return "unix://" + path;
  if (host.find(':') != std::string::npos) return fmt::format("tcp://[{}]:{}", host, port);
  return fmt::format("tcp://{}:{}", host, port);
}

}  // namespace tracewire::wire
