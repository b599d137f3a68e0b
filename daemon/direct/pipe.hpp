// daemon/direct/pipe.hpp: takes a chunk's bytes from one socket to another without copying them.
#pragma once

#include <span>

#include "daemon/loop.hpp"

namespace tracewire::daemon {

// Holds bytes only while one chunk is passed on, so the daemon needs just one.
class Pipe {
public:
  // Null if there is none to be had.
  static Pipe* shared();

  // As recv(). The pipe must be empty.
  ssize_t fill(int socket, std::size_t most);
  // Moves what the socket takes without waiting.
  void drain_into(int socket);
  // Moves all that is left to `room`, which has size() bytes.
  void read(std::span<char> room);
  [[nodiscard]] std::size_t size() const { return size_; }

private:
  Fd out_;
  Fd in_;
  std::size_t size_ = 0;
};

}  // namespace tracewire::daemon
