#include "daemon/access/state.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace tracewire::daemon {
namespace {

constexpr std::string_view state_format = "1";
// Others may pass through but not list: a service under its own user has to reach its files.
constexpr mode_t state_dir_mode = 0711;
constexpr std::size_t most_small_file_bytes = std::size_t{16} << 20U;

[[noreturn]] void fail_on_file(std::string_view what, const std::string& path) {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), fmt::format("cannot {} {}", what, path));
}

void give_to_owner_of(const std::string& folder, const Fd& file) {
  struct stat owner {};
  if (geteuid() == 0 &&
      (stat(folder.c_str(), &owner) < 0 || fchown(file.get(), owner.st_uid, owner.st_gid) < 0))
    fail_on_file("give a file to the owner of", folder);
}

}  // namespace

void prepare_state_dir(const std::string& folder) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) chmod(folder.c_str(), state_dir_mode);
  if (error) throw std::system_error(error, "cannot make the state folder " + folder);
  if (!check_state_format(folder))
    replace_file(folder, "format", fmt::format("{}\n", state_format), 0644);
}

bool check_state_format(const std::string& folder) {
  const std::optional<std::string> text = read_small_file(folder + "/format");
  if (!text) return false;
  const std::string found = text->substr(0, text->find_first_of("\r\n"));
  if (found == state_format) return true;
  if (found.empty() || found.find_first_not_of("0123456789") != std::string::npos)
    throw std::runtime_error(
        fmt::format("{}/format is damaged: expected the number {}", folder, state_format));
  throw std::runtime_error(
      fmt::format("the state folder {} has format {}, from a later tracewire; this one reads "
                  "format {}. Upgrade, or use another --state-dir",
                  folder, found, state_format));
}

std::optional<std::string> read_small_file(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) return std::nullopt;
  if (!file) fail_on_file("read", path);
  std::string bytes;
  std::array<char, 4096> part{};
  while (const ssize_t count = read(file.get(), part.data(), part.size())) {
    if (count < 0) fail_on_file("read", path);
    if (bytes.append(part.data(), static_cast<std::size_t>(count)).size() > most_small_file_bytes)
      throw std::runtime_error(
          fmt::format("cannot read {}: it has more than {} bytes", path, most_small_file_bytes));
  }
  return bytes;
}

void replace_file(const std::string& folder, const std::string& name, std::string_view bytes,
                  mode_t mode) {
  const std::string path = folder + "/" + name;
  std::string draft = fmt::format("{}/.{}.XXXXXX", folder, name);
  const Fd file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) fail_on_file("write", path);
  try {
    while (!bytes.empty()) {
      const ssize_t count = write(file.get(), bytes.data(), bytes.size());
      if (count < 0) fail_on_file("write", path);
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
    if (fchmod(file.get(), mode) < 0) fail_on_file("write", path);
    give_to_owner_of(folder, file);
    if (fsync(file.get()) < 0 || std::rename(draft.c_str(), path.c_str()) < 0)
      fail_on_file("write", path);
  } catch (const std::runtime_error&) {
    unlink(draft.c_str());
    throw;
  }
  const Fd parent(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!parent || (fsync(parent.get()) < 0 && errno != EINVAL)) fail_on_file("write", path);
}

Fd lock_state_dir(const std::string& folder) {
  // A file that only the owner can open, or any user could hold up a revocation.
  const std::string path = folder + "/access.lock";
  Fd lock(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (lock) {
    give_to_owner_of(folder, lock);
  } else if (errno == EEXIST) {
    lock = Fd(open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  }
  if (!lock) fail_on_file("lock", path);
  while (flock(lock.get(), LOCK_EX) < 0)
    if (errno != EINTR) fail_on_file("lock", path);
  return lock;
}

}  // namespace tracewire::daemon
