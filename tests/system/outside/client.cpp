// A user's program: it calls the plugin beside it, and prints the result and an error.
#include <tracewire/client.hpp>

#include <cstdio>

int main(int /*argc*/, char** argv) {
  auto board = tracewire::connect(argv[1]);
  std::printf("%d\n", board.call<int>("halves.half", 8));
  try {
    board.call<int>("halves.half", 7);
  } catch (const tracewire::RemoteError& error) {
    std::puts(error.what());
  }
}
