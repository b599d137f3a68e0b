#include "daemon/log.hpp"

#include <poll.h>
#include <unistd.h>

#include <tracewire/detail/render.hpp>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/system/journal.hpp"
#include "net/token.hpp"
#include "wire/error.hpp"

namespace tracewire::daemon {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_waiting_bytes = std::size_t{8} << 20U;
// In a burst of entries, the writer wakes this often and not once for each.
constexpr auto batch_time = 5ms;

struct LogEntry {
  Priority priority;
  std::string text;
  wire::Buffer error;
};

std::string line_of(std::string text, const Value& error) {
  if (!error.is_nil()) text += detail::render_error(error);
  while (text.ends_with('\n')) text.pop_back();
  const std::string safe = detail::printable(net::without_tokens(text));
  std::string line;
  std::size_t from = 0;
  for (std::size_t end = 0; (end = safe.find('\n', from)) != std::string::npos; from = end + 1)
    line.append(safe, from, end + 1 - from).append("  ");
  return line.append(safe, from);
}

void write_all(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(STDERR_FILENO, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd writable{STDERR_FILENO, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

class Writer {
public:
  // Never destroyed, since its thread may be stuck in a write.
  static Writer& get() {
    static auto* const writer = new Writer;
    return *writer;
  }

  void add(LogEntry entry) {
    const std::scoped_lock lock(mutex_);
    if (bytes_ >= most_waiting_bytes) {
      ++dropped_;
      return;
    }
    bytes_ += sizeof entry + entry.text.size() + entry.error.size();
    entries_.push_back(std::move(entry));
    if (!writing_) changed_.notify_all();
  }

  void flush() {
    std::unique_lock lock(mutex_);
    for (std::size_t seen = written_;
         !changed_.wait_for(lock, 1s, [this] { return entries_.empty() && !writing_; });)
      if (std::exchange(seen, written_) == written_) return;
  }

private:
  Writer() { std::thread(&Writer::run, this).detach(); }

  void put(const LogEntry& entry) const {
    const Value error = entry.error.empty() ? Value() : wire::decode_error(entry.error.bytes());
    const std::string line = line_of(entry.text, error);
    if (!journal_.send(entry.priority, line, error["id"].text(), error["kind"].text()))
      write_all(line + '\n');
  }

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return !entries_.empty(); });
      const std::vector<LogEntry> entries = std::exchange(entries_, {});
      const std::size_t dropped = std::exchange(dropped_, 0);
      bytes_ = 0;
      writing_ = true;
      lock.unlock();
      for (const LogEntry& entry : entries) {
        put(entry);
        ++written_;
      }
      if (dropped > 0)
        put({Priority::warning,
             fmt::format("the log fell behind, and {} entries were dropped", dropped),
             {}});
      std::this_thread::sleep_for(batch_time);
      lock.lock();
      writing_ = false;
      changed_.notify_all();
    }
  }

  Journal journal_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<LogEntry> entries_;
  std::size_t bytes_ = 0;
  std::size_t dropped_ = 0;
  std::atomic<std::size_t> written_ = 0;
  bool writing_ = false;
};

}  // namespace

void log_text(std::string text) { Writer::get().add({Priority::info, std::move(text), {}}); }

void log_warning_text(std::string text) {
  Writer::get().add({Priority::warning, std::move(text), {}});
}

void log_error(std::string text, wire::Buffer error) {
  Writer::get().add({Priority::error, std::move(text), std::move(error)});
}

void flush_log() { Writer::get().flush(); }

}  // namespace tracewire::daemon
