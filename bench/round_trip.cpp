// Times small round trips from C++, and prints the median in seconds.
//
//   round-trip call COUNT URL NAME   calls NAME(1, 2) through the SDK
//   round-trip raw COUNT             bounces as many bytes off a child over loopback TCP
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tracewire/client.hpp>

#include <algorithm>
#include <array>
#include <cstdio>
#include <system_error>

namespace {

template <class Trip>
void print_median(std::size_t count, const Trip& trip) {
  using Clock = std::chrono::steady_clock;
  for (std::size_t i = 0; i < count / 10; ++i) trip();
  std::vector<Clock::duration> times(count);
  for (auto& time : times) {
    const auto start = Clock::now();
    trip();
    time = Clock::now() - start;
  }
  std::sort(times.begin(), times.end());
  std::printf("%g\n", std::chrono::duration<double>(times[count / 2]).count());
}

int checked(long result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return static_cast<int>(result);
}

int without_delay(int socket) {
  const int on = 1;
  checked(setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  return socket;
}

void raw(std::size_t count) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* const any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int server = checked(socket(AF_INET, SOCK_STREAM, 0));
  checked(bind(server, any, size));
  checked(listen(server, 1));
  checked(getsockname(server, any, &size));
  std::array<char, 20> bytes{};
  if (checked(fork()) == 0) {
    const int link = without_delay(checked(accept(server, nullptr, nullptr)));
    while (read(link, bytes.data(), bytes.size()) > 0) checked(write(link, bytes.data(), 7));
    _exit(0);
  }
  const int link = without_delay(checked(socket(AF_INET, SOCK_STREAM, 0)));
  checked(connect(link, any, size));
  print_median(count, [&] {
    checked(write(link, bytes.data(), bytes.size()));
    checked(read(link, bytes.data(), bytes.size()));
  });
  close(link);
  wait(nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "raw") {
    raw(std::stoul(words[1]));
  } else if (words.size() == 4 && words[0] == "call") {
    const auto board = tracewire::connect(words[2]);
    print_median(std::stoul(words[1]), [&] {
      if (board.call<std::int64_t>(words[3], 1, 2) != 3) throw std::logic_error("a wrong sum");
    });
  } else {
    std::fputs("usage: round-trip call COUNT URL NAME | round-trip raw COUNT\n", stderr);
    return 2;
  }
}
