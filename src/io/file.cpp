// Descriptors, and replacing a file atomically.
module;
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
// Without O_NONBLOCK, opening a pipe waits for its other end.
File::File(const Path& path, int flags, unsigned mode)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode)) {}

File::~File() {
  if (is_open()) close(descriptor_);
}

void check_call(bool succeeded, std::string_view verb, const Path& path) {
  if (succeeded) return;
  const int cause = errno;
  fail(cause == ENOMEM ? Errc::out_of_memory : Errc::io_error, "cannot {} {}: {}", verb,
       path.native(), std::generic_category().message(cause));
}

// The system would act on the part before the NUL, which is another file.
void check_path(const Path& path) {
  check(!path.empty(), Errc::io_error, "the path is empty");
  check(path.native().find('\0') == std::string::npos, Errc::io_error,
        "the path holds a NUL character");
}

namespace {
Path create_beside(const Path& path, mode_t mode) {
  static std::atomic<unsigned> count{0};
  while (true) {
    Path temporary = path.parent_path() / text(".onednnl-{}-{}.tmp", getpid(), count++);
    const File file{temporary, O_WRONLY | O_CREAT | O_EXCL, mode};
    if (file.is_open()) return temporary;
    check_call(errno == EEXIST, "write", path);
  }
}
}  // namespace

void replace_file(const Path& path, core::FunctionRef<void(const Path&)> write) {
  check_path(path);
  struct stat old = {};
  const bool replaces = stat(path.c_str(), &old) == 0;
  check(!replaces || S_ISREG(old.st_mode), Errc::io_error, "cannot write {}: it is {}",
        path.native(), S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
  const Path folder = path.has_parent_path() ? path.parent_path() : ".";
  const Path temporary = create_beside(path, replaces ? 0600 : 0666);
  try {
    write(temporary);
    const File file{temporary, O_RDONLY};
    check_call(file.is_open(), "write", path);
    // Some file systems have no permissions to set.
    if (replaces) fchmod(file.descriptor(), old.st_mode & 0777);
    check_call(fsync(file.descriptor()) == 0 && rename(temporary.c_str(), path.c_str()) == 0,
               "write", path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  // The new file is in place, so a folder that cannot be synced is no failure.
  if (const File entries{folder, O_RDONLY}; entries.is_open()) fsync(entries.descriptor());
}

void replace_file(const Path& path, std::string_view head, std::span<const Value> tensors) {
  replace_file(path, [&](const Path& temporary) {
    const File file{temporary, O_WRONLY};
    check_call(file.is_open(), "write", path);
    const auto append = [&](std::string_view bytes) {
      while (!bytes.empty()) {
        const ssize_t written = ::write(file.descriptor(), bytes.data(), bytes.size());
        check_call(written >= 0 || errno == EINTR, "write", path);
        if (written > 0) bytes.remove_prefix(written);
      }
    };
    append(head);
    for (const Value& tensor : tensors)
      append(HostBytes{core::in_row_major(core::transient(tensor))}.view);
  });
}
}  // namespace onednnl::io
