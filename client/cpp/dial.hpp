// client/cpp/dial.hpp: turns what a program gave to connect() into links that have said hello.
#pragma once

#include "client/cpp/link.hpp"

#include <memory>
#include <optional>
#include <string>

namespace tracewire::sdk {

// As in ConnectOptions.
struct DialOptions {
  std::optional<std::string> token{};
  std::optional<std::string> ca{};
  std::optional<std::string> workspace{};
};

class Dialer {
public:
  // Throws std::invalid_argument for what no attempt could mend, such as a bad URL.
  Dialer(std::string_view url, DialOptions options);

  // Names the daemon in errors, so it holds no secret.
  [[nodiscard]] std::string text() const { return url_.text(); }
  // One attempt. Throws a TransportError with the bare reason, which connect() retries while its
  // `wait` lasts, or a wire::Failure if a daemon is there but refuses, as a full one does.
  [[nodiscard]] std::shared_ptr<Link> connect(Time deadline) const;

private:
  wire::Url url_;
  DialOptions options_;
};

}  // namespace tracewire::sdk
