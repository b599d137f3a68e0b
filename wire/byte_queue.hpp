// wire/byte_queue.hpp: contiguous bytes, added at the back and taken from the front.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

namespace tracewire::wire {

class ByteQueue {
public:
  [[nodiscard]] std::string_view bytes() const { return {memory_.get() + begin_, size()}; }
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }
  [[nodiscard]] bool empty() const { return begin_ == end_; }

  // Room for `count` bytes at the back, of which commit() adds some. Moves what bytes() gave.
  std::span<char> space(std::size_t count) {
    if (capacity_ - end_ < count) make_room(count);
    return {memory_.get() + end_, count};
  }
  void commit(std::size_t count) { end_ += count; }
  void append(std::string_view bytes) {
    commit(bytes.copy(space(bytes.size()).data(), bytes.size()));
  }
  // The bytes taken stay readable until the next space(), append() or shed().
  void take(std::size_t count) {
    begin_ += count;
    if (empty()) begin_ = end_ = 0;
  }
  // If empty, hands the memory to this thread's next queue, so that an idle link holds none.
  void shed() {
    if (capacity_ > kept_bytes_ && empty()) give_up_memory();
  }
  // For a queue that is one of few: it does not shed this much.
  void keep(std::size_t bytes) { kept_bytes_ = bytes; }

private:
  void make_room(std::size_t count);
  void give_up_memory();

  std::unique_ptr<char[]> memory_;
  std::size_t capacity_ = 0;
  std::size_t kept_bytes_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace tracewire::wire
