// client/cpp/link.hpp: one connection to a daemon, from its hello to its end.
//
// Nothing here waits, but await_bytes() and a moment for an ssh to end. Whatever ends the link is
// thrown as a TransportError with the bare reason, to which the session adds the URL and the call.
// One thread at a time.
#pragma once

#include "client/cpp/socket.hpp"
#include "client/cpp/ssh.hpp"
#include "net/tls.hpp"
#include "wire/endpoint.hpp"

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

namespace tracewire::sdk {

class Link {
public:
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}
  // `tls` is on that socket, and past its handshake.
  Link(Descriptor socket, net::TlsStream tls) : socket_(std::move(socket)), tls_(std::move(tls)) {}
  Link(Descriptor socket, std::unique_ptr<Ssh> ssh)
      : ssh_(std::move(ssh)), socket_(std::move(socket)) {}

  // The daemon's whole answer, which also sets the limits. Set once, before the link is shared.
  void set_hello(Value hello);
  [[nodiscard]] const Value& hello() const { return hello_; }

  [[nodiscard]] int fd() const { return socket_.get(); }
  // On what goes out, and on what comes in. They never change, so any thread may read them.
  [[nodiscard]] const wire::Limits& limits() const { return limits_; }
  [[nodiscard]] const wire::Limits& incoming_limits() const { return incoming_limits_; }
  wire::Endpoint& endpoint() { return endpoint_; }

  [[nodiscard]] const Ssh* ssh() const { return ssh_.get(); }

  // Whether to receive() without waiting: bytes may lie here that poll() does not report.
  [[nodiscard]] bool buffered() const {
    return tls_ ? tls_->buffered() : !unread_.empty() || read_error_ != 0;
  }
  // Waits a few milliseconds at most, in one system call where poll() and a read would be two, and
  // leaves what came for receive(). Meanwhile other threads may do anything here but read.
  void await_bytes();
  [[nodiscard]] bool can_await() const { return blocks_ && !buffered() && !congested_; }
  // Whether bytes came so very recently that it is no use to look for the link's end behind them.
  [[nodiscard]] bool just_heard() const;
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
  ssize_t read_some(std::span<char> space);
  ssize_t write_some(std::string_view first, std::string_view second);
  [[noreturn]] void throw_failure(int number) const;

  std::unique_ptr<Ssh> ssh_;  // Before the socket, whose closing helps it to end.
  Descriptor socket_;
  std::optional<net::TlsStream> tls_;
  wire::Endpoint endpoint_;
  Value hello_;
  wire::Limits limits_;
  wire::Limits incoming_limits_;
  std::uint64_t bytes_written_ = 0;
  bool congested_ = false;
  bool blocks_ = false;
  Time heard_at_;
  // From await_bytes().
  int read_error_ = 0;
  std::string_view unread_;
  std::array<char, 4096> awaited_{};
};

// A peer's text, bounded and safe to print.
std::string excerpt(std::string_view text);
// The reason that a goodbye gives, safe to print.
std::string reason_of(const wire::Goodbye& goodbye);

}  // namespace tracewire::sdk
