#include "daemon/log.hpp"

#include <poll.h>
#include <unistd.h>

#include <tracewire/detail/render.hpp>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "wire/error.hpp"

namespace tracewire::daemon {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_waiting_bytes = std::size_t{8} << 20U;
// In a burst of entries, the writer wakes this often and not once for each.
constexpr auto batch_time = 5ms;

struct Entry {
  std::string text;
  wire::Buffer error;
};

std::string line_of(const Entry& entry) {
  std::string text = wire::valid_utf8(entry.text);
  if (!entry.error.empty()) text += detail::render_error(wire::decode_error(entry.error.bytes()));
  while (text.ends_with('\n')) text.pop_back();
  std::string line;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool c1 = byte == 0xc2 && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    if (byte == '\n') {
      line += "\n  ";
    } else if (c1 || byte == 0x7f || (byte < 0x20 && byte != '\t')) {
      line += fmt::format("\\x{:02x}", c1 ? static_cast<unsigned char>(text[++i]) : byte);
    } else {
      line += text[i];
    }
  }
  return line += '\n';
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

  void add(Entry entry) {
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

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return !entries_.empty(); });
      const std::vector<Entry> entries = std::exchange(entries_, {});
      const std::size_t dropped = std::exchange(dropped_, 0);
      bytes_ = 0;
      writing_ = true;
      lock.unlock();
      for (const Entry& entry : entries) {
        write_all(line_of(entry));
        ++written_;
      }
      if (dropped > 0)
        write_all(fmt::format("the log fell behind, and {} entries were dropped\n", dropped));
      std::this_thread::sleep_for(batch_time);
      lock.lock();
      writing_ = false;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Entry> entries_;
  std::size_t bytes_ = 0;
  std::size_t dropped_ = 0;
  std::atomic<std::size_t> written_ = 0;
  bool writing_ = false;
};

}  // namespace

void log_text(std::string text) { Writer::get().add({std::move(text), {}}); }

void log_error(std::string text, wire::Buffer error) {
  Writer::get().add({std::move(text), std::move(error)});
}

void flush_log() { Writer::get().flush(); }

}  // namespace tracewire::daemon
