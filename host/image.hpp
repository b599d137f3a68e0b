// host/image.hpp: a module's library, as a private copy in memory.
//
// A copy runs and has its lines whatever becomes of the file, and dlopen() never takes it for one
// that it has seen. It is also edited: its statics are its own, where the linker would bind those
// that are STB_GNU_UNIQUE to the first library that had them; and its initialisers wait for
// initialise(), because an exception that passes through dlopen() leaves the linker's lock held.
#pragma once

#include "host/symbolizer.hpp"

#include <atomic>
#include <cstdint>
#include <string>

namespace tracewire::host {

// Never destroyed, as its code is never unloaded. Made and changed on the serving thread.
class Image {
public:
  // `path` is the file as the user knows it, and `source` its text if it was compiled here. Throws
  // a wire::Failure if there is no memory.
  static Image& make(std::string path, std::string library, std::string source);

  // As dlopen() does, whose words for a failure it leaves in `problem`.
  void* open(std::string& problem);
  // Runs the constructors of its globals, and lets through what they throw.
  void initialise() const;
  // Once no call needs it: frees all but its code, so its frames have no lines from then on.
  void retire();

  // These are safe in a signal handler.
  static const Image* newest() noexcept;
  [[nodiscard]] const Image* older() const noexcept { return older_; }
  [[nodiscard]] bool holds(std::uintptr_t pc) const noexcept { return pc >= start_ && pc < end_; }
  [[nodiscard]] ModuleCopy copy() const noexcept;

private:
  Image() = default;
  void edit(std::string& library);

  const Image* older_ = nullptr;
  std::uint64_t serial_ = 0;
  std::string path_;
  std::string source_;
  int fd_ = -1;
  char* bytes_ = nullptr;
  std::size_t size_ = 0;
  std::size_t mapped_bytes_ = 0;  // How far into the file its segments reach.
  std::uintptr_t extent_ = 0;     // And how far into memory.
  std::uintptr_t initialisers_ = 0;
  std::size_t initialiser_count_ = 0;
  bool uses_origin_ = false;
  std::atomic<bool> retired_ = false;
  std::atomic<std::uintptr_t> start_ = 0;
  std::atomic<std::uintptr_t> end_ = UINTPTR_MAX;  // Until it is open, any address may be its.
};

}  // namespace tracewire::host
