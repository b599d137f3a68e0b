// host/image.hpp: a module's library, whose code runs from a private copy in memory.
//
// dlopen() never takes a copy for a library that it has seen. The copy is also edited: its statics
// are its own, where the linker would bind those that are STB_GNU_UNIQUE to the first library that
// had them; and its initialisers wait for initialise(), because an exception that passes through
// dlopen() leaves the linker's lock held.
#pragma once

#include "host/mapped_file.hpp"
#include "host/symbolizer.hpp"

#include <atomic>
#include <cstdint>
#include <string>

namespace tracewire::host {

// Never destroyed, as its code is never unloaded. Made and changed on the serving thread.
class Image {
public:
  // `path` is the file as the user knows it, and `source` its text if it was compiled here. Throws
  // a wire::Failure if it is cut short, or there is no memory.
  static Image& make(std::string path, MappedFile library, std::string source);

  // As dlopen() does, whose words for a failure it leaves in `problem`.
  void* open(std::string& problem);
  // Runs the constructors of its globals, and lets through what they throw.
  void initialise() const;
  // Once no call needs it: lets go of its file, so its frames have no lines from then on.
  void retire();

  // These are safe in a signal handler.
  static const Image* newest() noexcept;
  [[nodiscard]] const Image* older() const noexcept { return older_; }
  [[nodiscard]] bool holds(std::uintptr_t pc) const noexcept { return pc >= start_ && pc < end_; }
  [[nodiscard]] ModuleCopy copy() const noexcept;

private:
  Image() = default;
  std::string edited_segments();

  const Image* older_ = nullptr;
  std::uint64_t serial_ = 0;
  std::string path_;
  std::string source_;
  MappedFile library_;
  int fd_ = -1;
  std::uintptr_t extent_ = 0;  // How far its segments reach in memory.
  std::uintptr_t initialisers_ = 0;
  std::size_t initialiser_count_ = 0;
  bool uses_origin_ = false;
  std::atomic<bool> retired_ = false;
  std::atomic<std::uintptr_t> start_ = 0;
  std::atomic<std::uintptr_t> end_ = UINTPTR_MAX;  // Until it is open, any address may be its.
};

}  // namespace tracewire::host
