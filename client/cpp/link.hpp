// client/cpp/link.hpp: one connection to a daemon, from its hello to its end.
//
// Only the constructor waits. Whatever ends the link is thrown as a TransportError with the bare
// reason, to which the session adds the URL and the call. One thread at a time.
#pragma once

#include "client/cpp/socket.hpp"
#include "wire/endpoint.hpp"

#include <cstdint>
#include <optional>

namespace tracewire::sdk {

class Link {
public:
  // Throws a wire::Failure if a daemon is there but refuses, as a full one does.
  Link(const wire::Url& url, Time deadline);

  [[nodiscard]] int fd() const { return socket_.get(); }
  // On what goes out, and on what comes in. They never change, so any thread may read them.
  [[nodiscard]] const wire::Limits& limits() const { return limits_; }
  [[nodiscard]] const wire::Limits& incoming_limits() const { return incoming_limits_; }
  wire::Endpoint& endpoint() { return endpoint_; }

  // Reads once. True if there may be more to read.
  bool receive();
  std::optional<wire::Event> next();
  // Writes what the socket takes, up to one turn's share.
  void flush();
  // Whether flush() left something that it could have written.
  [[nodiscard]] bool congested() const { return congested_; }
  [[nodiscard]] std::uint64_t bytes_written() const { return bytes_written_; }

  // Ends the link at once, while other threads may still be polling its descriptor.
  void shut_down();

private:
  Value await_hello(Time deadline);

  Descriptor socket_;
  wire::Endpoint endpoint_;
  wire::Limits limits_;
  wire::Limits incoming_limits_;
  std::uint64_t bytes_written_ = 0;
  bool congested_ = false;
};

// The reason that a goodbye gives, safe to print.
std::string reason_of(const wire::Goodbye& goodbye);

}  // namespace tracewire::sdk
