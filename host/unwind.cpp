#include "host/unwind.hpp"

#include "host/stack.hpp"

#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <csetjmp>
#include <mutex>
#include <vector>

namespace tracewire::host {
namespace {

// Bounds the walk of a corrupt stack that loops. A stack of 64 MiB has no more frames.
constexpr std::size_t most_frames_walked = std::size_t{4} << 20U;

thread_local const Mark* newest = nullptr;
thread_local sigjmp_buf* fault_exit = nullptr;

struct Thread;
struct Registry {
  std::mutex mutex;
  std::vector<Thread*> threads;
};
Registry& registry() {
  static auto* const registry = new Registry;  // Threads may outlive static objects.
  return *registry;
}

struct Thread {
  Thread() {
    const std::lock_guard lock(registry().mutex);
    registry().threads.push_back(this);
  }
  Thread(const Thread&) = delete;
  ~Thread() {
    if (getpid() != process) return;  // A forked child may have inherited the mutex locked.
    const std::lock_guard lock(registry().mutex);
    std::erase(registry().threads, this);
  }
  void set_newest(const Mark* mark) {
    const std::lock_guard lock(mutex);
    *marks = mark;
  }

  const pid_t process = getpid();
  const pthread_t id = pthread_self();
  const Mark** const marks = &newest;
  std::mutex mutex;
};

Thread& this_thread() {
  thread_local Thread thread;
  return thread;
}

}  // namespace

const Mark* newest_mark() noexcept { return newest; }

void register_thread() { this_thread(); }

void visit_marks(pthread_t thread, const std::function<void(const Mark*)>& visit) {
  const std::lock_guard lock(registry().mutex);
  for (Thread* known : registry().threads) {
    if (!pthread_equal(known->id, thread)) continue;
    const std::lock_guard still(known->mutex);
    visit(*known->marks);
  }
}

[[gnu::noinline]] void run_marked(const Function& function, const std::function<void()>& body) {
  struct Scope {
    ~Scope() { this_thread().set_newest(mark.older); }
    Mark mark;
  };
  // The frame's address, since a sanitizer may move variables off the stack.
  const Scope scope{
      {&function, reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)), newest}};
  this_thread().set_newest(&scope.mark);
  body();
}

struct RawStack::Walk {
  static _Unwind_Reason_Code step(_Unwind_Context* context, void* self) {
    Walk& walk = *static_cast<Walk*>(self);
    int interrupted = 0;
    const std::uintptr_t pc = _Unwind_GetIPInfo(context, &interrupted);
    walk.started = walk.started || interrupted;
    if (!walk.started) return _URC_NO_REASON;
    const std::uintptr_t address = _Unwind_GetCFA(context);
    if (pc == 0 || address > walk.boundary || ++walk.count > most_frames_walked)
      return _URC_END_OF_STACK;
    for (; walk.mark && address > walk.mark->address; walk.mark = walk.mark->older) ++walk.call;
    // A return address may already belong to the next line, or the next function.
    walk.stack.add(interrupted ? pc : pc - 1, walk.call);
    return _URC_NO_REASON;
  }

  RawStack& stack;
  bool started;
  std::uintptr_t boundary = UINTPTR_MAX;
  const Mark* mark = newest;
  std::uint32_t call = 0;
  std::size_t count = 0;
};

void RawStack::capture_here(std::uintptr_t boundary) noexcept {
  size_ = overwritten_ = skipped_ = 0;
  Walk walk{*this, true, boundary};
  _Unwind_Backtrace(Walk::step, &walk);
  finish();
}

void RawStack::capture_interrupted() noexcept {
  size_ = overwritten_ = skipped_ = 0;
  Walk walk{*this, false};
  run_guarded([](void* state) { _Unwind_Backtrace(Walk::step, state); }, &walk);
  finish();
}

void RawStack::add(std::uintptr_t pc, std::uint32_t call) noexcept {
  const auto in_ring = [](std::size_t n) { return kept_at_each_end + n % kept_at_each_end; };
  if (size_ > 0) {
    RawFrame& last = frames_[overwritten_ > 0 ? in_ring(overwritten_ - 1) : size_ - 1];
    if (last.pc == pc && last.call == call) {
      ++last.repeat;
      return;
    }
  }
  RawFrame* slot = &frames_[size_];
  if (size_ < std::size(frames_)) {
    ++size_;
  } else {
    slot = &frames_[in_ring(overwritten_++)];
    skipped_ += 1 + slot->repeat;
  }
  *slot = {pc, 0, 0, call};
}

void RawStack::finish() noexcept {
  if (overwritten_ == 0) return;
  RawFrame* ring = frames_ + kept_at_each_end;
  std::rotate(ring, ring + overwritten_ % kept_at_each_end, ring + kept_at_each_end);
  ring[-1].skipped = skipped_;
}

void run_guarded(void (*step)(void*), void* argument) noexcept {
  sigjmp_buf exit;
  sigjmp_buf* const outer = fault_exit;
  if (sigsetjmp(exit, 1) == 0) {
    fault_exit = &exit;
    step(argument);
  }
  fault_exit = outer;
}

void escape_fault() noexcept {
  if (fault_exit) siglongjmp(*fault_exit, 1);
}

}  // namespace tracewire::host
