// Connects with the SDK, and then makes the calls that standard input names, one on each line, so
// that the tests of connecting drive it as they do the Python clients.
//
// Usage: connect-probe URL [OPTION=VALUE]... Each step prints "ok RESULT" or "KIND MESSAGE", and a
// zero byte.
#include <csignal>
#include <future>
#include <iostream>
#include <optional>
#include <string>
#include <tracewire/client.hpp>
#include <vector>

namespace {

template <class Step>
void report(const Step& step) {
  std::string line;
  try {
    line = "ok " + step();
  } catch (const tracewire::AccessDenied& error) {
    line = "AccessDenied " + error.attributes()["reason"].text() + " " + error.message();
  } catch (const tracewire::ArgumentError& error) {
    line = "ArgumentError " + error.message();
  } catch (const tracewire::RemoteError& error) {
    line = "RemoteError " + error.message();
  } catch (const tracewire::TransportError& error) {
    line = std::string("TransportError ") + error.what();
  } catch (const std::invalid_argument& error) {
    line = std::string("invalid_argument ") + error.what();
  }
  std::cout << line << '\0' << std::flush;
}

// Threads send texts of many sizes, chunked ones too, and count those that come back the same.
std::string echo_from_threads(const tracewire::Board& board) {
  const auto echo = [&board](char letter) {
    int same = 0;
    for (const std::size_t size : {0U, 16'384U, 40'000U, 300'000U, 3'000'000U}) {
      const std::string text(size, letter);
      same += board.call<std::string>("doorman.echo", text) == text ? 1 : 0;
    }
    return same;
  };
  std::vector<std::future<int>> counts;
  for (const char letter : {'a', 'b', 'c'})
    counts.push_back(std::async(std::launch::async, echo, letter));
  int same = 0;
  for (auto& count : counts) same += count.get();
  return std::to_string(same);
}

tracewire::ConnectOptions options_from(const std::vector<std::string>& words) {
  tracewire::ConnectOptions options;
  for (const std::string& word : words) {
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with("token=")) options.token = value;
    if (word.starts_with("ca=")) options.ca = value;
    if (word.starts_with("workspace=")) options.workspace = value;
    if (word.starts_with("timeout=")) options.timeout = std::stod(value);
    if (word.starts_with("wait=")) options.wait = std::stod(value);
  }
  return options;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2 || std::signal(SIGINT, [](int) {}) == SIG_ERR) return 2;
  std::optional<tracewire::Board> board;
  report([&] {
    board = tracewire::connect(argv[1], options_from({argv + 2, argv + argc}));
    return std::string();
  });
  for (std::string line; board && std::getline(std::cin, line);) {
    report([&] {
      if (line == "echo_from_threads") return echo_from_threads(*board);
      if (line != "close") return board->call<std::string>(line);
      board->close();
      return std::string();
    });
  }
}
