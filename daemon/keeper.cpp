// tracewire-keeper PROGRAM [ARGUMENT...]: runs a worker, and leaves nothing of it behind.
//
// Whatever a handler starts is adopted by the keeper, even after a double fork or setsid(). When
// the worker ends, the keeper kills all of that, and then ends as the worker did. SIGTERM kills the
// worker. It is a process of its own so that this also holds when the daemon has been killed.
#include <dirent.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "daemon/contract.hpp"

namespace {

constexpr int cannot_run = 127;
constexpr int most_sweeps = 200;  // A child of another user, or one stuck in a driver, is given up.
constexpr useconds_t sweep_microseconds = 1000;

// 0 if the text starts with no number.
pid_t pid_in(const char* text) { return static_cast<pid_t>(std::strtol(text, nullptr, 10)); }

pid_t parent_of(pid_t pid) {
  char text[512];
  std::snprintf(text, sizeof text, "/proc/%d/stat", pid);
  std::FILE* file = std::fopen(text, "re");
  if (!file) return 0;
  text[std::fread(text, 1, sizeof text - 1, file)] = '\0';
  std::fclose(file);
  const char* name_end = std::strrchr(text, ')');  // "pid (name) S parent ..."
  return name_end && std::strlen(name_end) > 4 ? pid_in(name_end + 4) : 0;
}

void kill_children() {
  DIR* processes = opendir("/proc");
  if (!processes) return;
  while (const dirent* entry = readdir(processes)) {
    const pid_t pid = pid_in(entry->d_name);
    if (pid > 0 && parent_of(pid) == getpid()) kill(pid, SIGKILL);
  }
  closedir(processes);
}

// Each killed child hands its own children to us, so this goes on until there are none.
void end_descendants() {
  for (int sweep = 0; sweep < most_sweeps; ++sweep) {
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) continue;
    if (reaped < 0) return;
    kill_children();
    usleep(sweep_microseconds);
  }
}

int wait_for(pid_t worker, const sigset_t& signals) {
  for (;;) {
    if (sigwaitinfo(&signals, nullptr) == SIGTERM) kill(worker, SIGKILL);
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
      if (ended == worker) return status;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("tracewire-keeper is started by tracewired\n", stderr);
    return 2;
  }
  sigset_t signals;
  sigset_t before;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, &before);
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  const pid_t keeper = getpid();
  const pid_t worker = fork();
  if (worker == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != keeper) _exit(cannot_run);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    execv(argv[1], argv + 1);
  }
  if (worker <= 0) {
    std::fprintf(stderr, "cannot run %s: %s\n", argv[1], std::strerror(errno));
    _exit(cannot_run);
  }
  using namespace tracewire::daemon;
  for (int fd = calls_fd; fd < inherited_fds; ++fd) close(fd);

  const int status = wait_for(worker, signals);
  end_descendants();
  if (WIFSIGNALED(status)) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    prctl(PR_SET_DUMPABLE, 0);
    std::signal(WTERMSIG(status), SIG_DFL);
    sigdelset(&signals, WTERMSIG(status));
    sigprocmask(SIG_SETMASK, &signals, nullptr);
    std::raise(WTERMSIG(status));
  }
  _exit(WEXITSTATUS(status));
}
