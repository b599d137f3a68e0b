#include "client/cpp/link.hpp"

#include <fmt/core.h>
#include <tracewire/error.hpp>

#include <fcntl.h>
#include <sys/socket.h>

#include "wire/error.hpp"

namespace tracewire::sdk {
namespace {

constexpr int writes_per_turn = 8;  // Other threads wait meanwhile.
constexpr std::size_t most_reason_bytes = 4096;
// Decoding recurses, so a peer cannot be allowed to raise this as far as it likes.
constexpr std::uint64_t deepest_nesting = 1024;
// Nothing gets a thread out of recv(), so one that queues a large body meanwhile may wait this
// long.
constexpr timeval longest_blocking_read{0, 2000};
constexpr std::chrono::microseconds just_now{5};

}  // namespace

std::string excerpt(std::string_view text) {
  return detail::printable(text.substr(0, most_reason_bytes), false) +
         (text.size() > most_reason_bytes ? "... (cut)" : "");
}

std::string reason_of(const wire::Goodbye& goodbye) {
  return fmt::format("the daemon said goodbye: {}: {}", excerpt(goodbye.kind),
                     excerpt(goodbye.message));
}

void Link::set_hello(Value hello) {
  hello_ = std::move(hello);
  limits_ = wire::Limits::from(hello_["limits"]);
  incoming_limits_ = limits_.at_least_defaults();
  incoming_limits_.max_nesting = std::min(incoming_limits_.max_nesting, deepest_nesting);
  endpoint_.set_limits(incoming_limits_);
  blocks_ =
      !tls_ &&
      setsockopt(fd(), SOL_SOCKET, SO_RCVTIMEO, &longest_blocking_read, sizeof(timeval)) == 0 &&
      fcntl(fd(), F_SETFL, 0) == 0;
}

void Link::await_bytes() {
  const ssize_t count = ::recv(fd(), awaited_.data(), awaited_.size(), 0);
  if (count > 0) unread_ = {awaited_.data(), static_cast<std::size_t>(count)};
  // A socket tells of its end again and again, but of an error only once.
  if (count < 0 && errno != EAGAIN && errno != EINTR) read_error_ = errno;
}

bool Link::just_heard() const { return Clock::now() - heard_at_ < just_now; }

ssize_t Link::read_some(std::span<char> space) {
  if (tls_) return tls_->read(space);
  if (!buffered()) return ::recv(fd(), space.data(), space.size(), MSG_DONTWAIT);
  if (read_error_ != 0) {
    errno = read_error_;
    return -1;
  }
  const std::size_t count = unread_.copy(space.data(), space.size());
  unread_.remove_prefix(count);
  return static_cast<ssize_t>(count);
}

bool Link::receive() {
  const ssize_t count = read_some(endpoint_.space());
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (count <= 0 && ssh_) ssh_->throw_ending();
  if (count < 0) throw_failure(errno);
  if (count == 0) throw TransportError("the daemon closed the connection");
  endpoint_.commit(static_cast<std::size_t>(count));
  heard_at_ = Clock::now();
  return true;
}

std::optional<wire::Event> Link::next() {
  try {
    return endpoint_.next();
  } catch (const wire::Failure& failure) {
    throw TransportError("the server broke the protocol: " + excerpt(failure.what()));
  }
}

void Link::flush() {
  for (int turn = 0;; ++turn) {
    const auto [first, second] = endpoint_.pending();
    congested_ = !first.empty() || !second.empty();
    if (!congested_ || turn == writes_per_turn) return;
    const ssize_t count = write_some(first, second);
    if (count < 0) {
      if (errno == EAGAIN || errno == EINTR) return;
      if (errno != EPIPE && errno != ECONNRESET) throw_failure(errno);
      // A peer that has closed may have said why first. Reading finds that, and then the end.
      ::shutdown(fd(), SHUT_RD);
      return;
    }
    endpoint_.written(static_cast<std::size_t>(count));
    bytes_written_ += static_cast<std::uint64_t>(count);
  }
}

ssize_t Link::write_some(std::string_view first, std::string_view second) {
  if (tls_) return tls_->write(first.empty() ? second : first);
  constexpr int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
  if (second.empty()) return ::send(fd(), first.data(), first.size(), flags);
  iovec parts[] = {{const_cast<char*>(first.data()), first.size()},
                   {const_cast<char*>(second.data()), second.size()}};
  msghdr message{};
  message.msg_iov = parts;
  message.msg_iovlen = std::size(parts);
  return ::sendmsg(fd(), &message, flags);
}

void Link::throw_failure(int number) const {
  throw TransportError(tls_ ? tls_->failure() : error_text(number));
}

void Link::shut_down() {
  ::shutdown(fd(), SHUT_RDWR);
  ssh_.reset();
  endpoint_ = wire::Endpoint();  // Frees the bodies that were under way.
}

}  // namespace tracewire::sdk
