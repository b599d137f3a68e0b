#include "daemon/direct/pipe.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "wire/limits.hpp"

namespace tracewire::daemon {

Pipe* Pipe::shared() {
  static Pipe pipe;
  if (pipe.in_ && pipe.size_ == 0) return &pipe;
  pipe = {};  // An exception may have left bytes in it.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) < 0) return nullptr;
  pipe.out_ = Fd(ends[0]);
  pipe.in_ = Fd(ends[1]);
  fcntl(ends[0], F_SETPIPE_SZ, static_cast<int>(wire::chunk_bytes));  // A smaller one works too.
  return &pipe;
}

ssize_t Pipe::fill(int socket, std::size_t most) {
  const ssize_t count = splice(socket, nullptr, in_.get(), nullptr, most, SPLICE_F_NONBLOCK);
  size_ = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  return count;
}

void Pipe::drain_into(int socket) {
  const ssize_t count = splice(out_.get(), nullptr, socket, nullptr, size_, SPLICE_F_NONBLOCK);
  size_ -= static_cast<std::size_t>(std::max<ssize_t>(count, 0));
}

void Pipe::read(std::span<char> room) {
  // A pipe gives all that it holds in one read.
  if (size_ > 0 && ::read(out_.get(), room.data(), std::exchange(size_, 0)) < 0)
    throw std::system_error(errno, std::generic_category(), "reading a pipe");
}

}  // namespace tracewire::daemon
