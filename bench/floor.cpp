// floor serve | floor call PORT: the least that a call can cost, on blocking loopback sockets.
//
// A request is three numbers and perhaps a tensor, which goes into a buffer that is used again.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <thread>

#include "stopwatch.hpp"

namespace {

// 16 bytes. After 24, the kernel copies a tensor out of alignment, which is a seventh slower.
struct Request {
  std::int32_t a;
  std::int32_t b;
  std::uint64_t tensor_bytes;
};

template <class Result>
Result checked(Result result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

sockaddr_in loopback(int port) {
  return {AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
}

int without_delay(int link) {
  const int on = 1;
  checked(setsockopt(link, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  return link;
}

bool receive(int link, void* into, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got = recv(link, static_cast<char*>(into) + done, bytes - done, 0);
    if (got <= 0) return false;
    done += static_cast<std::size_t>(got);
  }
  return true;
}

void answer(int link) {
  std::vector<char> tensor;
  for (Request request{}; receive(link, &request, sizeof request);) {
    std::int64_t result = request.a + request.b;
    if (request.tensor_bytes != 0) {
      tensor.resize(static_cast<std::size_t>(request.tensor_bytes));
      if (!receive(link, tensor.data(), tensor.size())) break;
      result = bench::digest(tensor.data(), tensor.size());
    }
    checked(send(link, &result, sizeof result, 0));
  }
  close(link);
}

[[noreturn]] void serve() {
  sockaddr_in address = loopback(0);
  socklen_t size = sizeof address;
  const int server = checked(socket(AF_INET, SOCK_STREAM, 0));
  checked(bind(server, reinterpret_cast<sockaddr*>(&address), size));
  checked(listen(server, SOMAXCONN));
  checked(getsockname(server, reinterpret_cast<sockaddr*>(&address), &size));
  std::cout << ntohs(address.sin_port) << '\n' << std::flush;
  for (;;) std::thread(answer, without_delay(checked(accept(server, nullptr, nullptr)))).detach();
}

class RawClient : public bench::Client {
public:
  explicit RawClient(int port) {
    const sockaddr_in address = loopback(port);
    checked(connect(link_, reinterpret_cast<const sockaddr*>(&address), sizeof address));
  }
  RawClient(const RawClient&) = delete;
  ~RawClient() override { close(link_); }

  std::int64_t add(std::int64_t a, std::int64_t b) override {
    return ask({static_cast<std::int32_t>(a), static_cast<std::int32_t>(b), 0}, nullptr);
  }

  std::function<std::int64_t()> sender(std::span<const float> tensor) override {
    return [this, tensor] { return ask({0, 0, tensor.size_bytes()}, tensor.data()); };
  }

private:
  std::int64_t ask(const Request& request, const float* tensor) const {
    checked(send(link_, &request, sizeof request, tensor ? MSG_MORE : 0));
    if (tensor) checked(send(link_, tensor, static_cast<std::size_t>(request.tensor_bytes), 0));
    std::int64_t result = 0;
    if (!receive(link_, &result, sizeof result)) throw std::runtime_error("the server has gone");
    return result;
  }

  int link_ = without_delay(checked(socket(AF_INET, SOCK_STREAM, 0)));
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 1 && words[0] == "serve") serve();
  if (words.size() != 2 || words[0] != "call") {
    std::cerr << "usage: floor serve | floor call PORT\n";
    return 2;
  }
  bench::Orders([&] { return std::make_unique<RawClient>(std::stoi(words[1])); }).obey();
}
