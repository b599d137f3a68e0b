// host/mapped_file.hpp: a file's bytes, which last even if it is replaced or removed.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tracewire::host {

// Only the pages that are read take memory, and it holds no descriptor.
struct MappedFile {
  // Nothing if it cannot be read, and then errno says why.
  static std::optional<MappedFile> of(const std::string& path) {
    const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return std::nullopt;
    struct stat found {};
    const auto size = static_cast<std::size_t>(fstat(fd, &found) == 0 ? found.st_size : 0);
    void* const start = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0) : nullptr;
    const int error = errno;
    close(fd);
    errno = error;
    if (start == MAP_FAILED) return std::nullopt;
    if (!start) return MappedFile();
    return MappedFile{{static_cast<const char*>(start), size},
                      {start, [size](void* unused) { munmap(unused, size); }}};
  }

  std::string_view bytes;  // May be narrowed to a part.
  std::shared_ptr<void> mapping;
};

}  // namespace tracewire::host
