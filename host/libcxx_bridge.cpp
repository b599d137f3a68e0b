// Lets a plugin that was built with libc++ use std::exception_ptr.
//
// The program's libstdc++ comes first in the loader's search, so it throws and catches for such a
// plugin too. These functions exist only in libc++abi, which would misread libstdc++'s exceptions.
#include <cstring>
#include <exception>
#include <utility>

namespace {

// In both libraries an exception_ptr is the address of the thrown object, and one reference to it.
union Reference {
  explicit Reference(void* exception) : pointer() {
    std::memcpy(static_cast<void*>(&pointer), &exception, sizeof exception);
  }
  explicit Reference(std::exception_ptr kept) : pointer(std::move(kept)) {}
  ~Reference() {}  // NOLINT(modernize-use-equals-default): that would delete it.

  std::exception_ptr pointer;
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the names are libc++abi's.
#pragma GCC visibility push(default)
extern "C" {

void __cxa_increment_exception_refcount(void* exception) noexcept {
  const Reference borrowed(exception);
  const Reference another(borrowed.pointer);
}

void __cxa_decrement_exception_refcount(void* exception) noexcept {
  Reference(exception).pointer.~exception_ptr();
}

void* __cxa_current_primary_exception() noexcept {
  const Reference current(std::current_exception());
  void* exception = nullptr;
  std::memcpy(&exception, static_cast<const void*>(&current.pointer), sizeof exception);
  return exception;
}

void __cxa_rethrow_primary_exception(void* exception) {
  const Reference borrowed(exception);
  if (exception) std::rethrow_exception(borrowed.pointer);
}
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier)
