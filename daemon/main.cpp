// tracewired: routes calls to workers, inline plugins and other daemons.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "daemon/daemon.hpp"
#include "daemon/log.hpp"

using namespace tracewire;

int main(int argc, char** argv) {
  // A socket must never take the place of a standard stream that was closed.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd)
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  std::signal(SIGPIPE, SIG_IGN);

  int status = 1;
  try {
    status = daemon::Daemon(daemon::parse_flags(argc, argv)).run();
  } catch (const wire::Failure& failure) {
    daemon::log_error("tracewired: ", wire::encode_error(failure.error()));
  } catch (const std::exception& error) {
    daemon::log("tracewired: {}", error.what());
  }
  daemon::flush_log();
  return status;
}
