#include "wire/byte_queue.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tracewire::wire {
namespace {

constexpr std::size_t least_bytes = 4096;
constexpr std::size_t most_spare_bytes = std::size_t{1} << 20U;

struct Spare {
  std::unique_ptr<char[]> memory;
  std::size_t capacity = 0;
};

// Null once the thread is ending: a queue in a static object may still be used then.
std::array<Spare, 4>* spares() {
  thread_local bool ended = false;
  thread_local struct Shelf {
    std::array<Spare, 4> spares;
    ~Shelf() { ended = true; }
  } shelf;
  return ended ? nullptr : &shelf.spares;
}

// The smallest spare that is large enough, or new memory.
Spare obtain(std::size_t capacity) {
  Spare* best = nullptr;
  if (auto* shelf = spares())
    for (Spare& spare : *shelf)
      if (spare.capacity >= capacity && (!best || spare.capacity < best->capacity)) best = &spare;
  if (best) return std::exchange(*best, {});
  return {std::make_unique_for_overwrite<char[]>(capacity), capacity};
}

void give_back(Spare given) {
  auto* shelf = spares();
  if (!shelf || given.capacity > most_spare_bytes) return;
  Spare& least = *std::min_element(shelf->begin(), shelf->end(), [](const auto& a, const auto& b) {
    return a.capacity < b.capacity;
  });
  if (least.capacity < given.capacity) least = std::move(given);
}

}  // namespace

void ByteQueue::give_up_memory() { give_back({std::move(memory_), std::exchange(capacity_, 0)}); }

void ByteQueue::make_room(std::size_t count) {
  const std::size_t held = size();
  // Sliding is linear overall only while it frees as much as it moves.
  if (begin_ >= held && capacity_ - held >= count) {
    std::memmove(memory_.get(), memory_.get() + begin_, held);
  } else {
    Spare larger = obtain(std::max({held + count, 2 * held, least_bytes}));
    bytes().copy(larger.memory.get(), held);
    give_back({std::exchange(memory_, std::move(larger.memory)),
               std::exchange(capacity_, larger.capacity)});
  }
  begin_ = 0;
  end_ = held;
}

}  // namespace tracewire::wire
