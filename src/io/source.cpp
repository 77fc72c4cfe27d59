// Reading a file that others may change at any time. A small one is read whole. A large one stays
// open, and each tensor is read when it is used and compared with checksums from its loading.
// Timestamps would not do: they are coarse, `cp -p` restores them, and a write through a mapping
// need not move them.
module;
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>

#include "base/parallel.hpp"
#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
constexpr Extent max_read_whole = Extent{8} << 20;
/// Has a checksum of its own, and fits in a core's cache.
constexpr Extent block_size = Extent{128} << 10;
/// Beside the values of `errno`: the file is not as it was.
constexpr int changed = -1;

std::atomic<rlim_t> open_files{0};

/// Most of the process's descriptors are left to the program.
bool has_descriptors_to_spare() {
  rlimit limit = {};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && open_files <= limit.rlim_cur / 4;
}
}  // namespace

class OpenFile {
 public:
  explicit OpenFile(const Path& path) : file_(path, O_RDONLY), path_(path) {
    check_call(file_.is_open() && fstat(descriptor(), &opened_) == 0, "read", path);
    check(S_ISREG(opened_.st_mode), Errc::io_error, "cannot read {}: it is not a regular file",
          path.native());
    ++open_files;
  }
  ~OpenFile() { --open_files; }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor() const { return file_.descriptor(); }
  Extent size() const { return opened_.st_size; }

  /// Gives 0, or a fault for `check_fault`.
  int read(Extent offset, Extent count, void* to) const noexcept {
    for (Extent done = 0; done < count;) {
      const ssize_t got =
          pread(descriptor(), static_cast<char*>(to) + done, count - done, offset + done);
      if (got == 0) return changed;
      if (got < 0 && errno != EINTR) return errno;
      done += std::max<Extent>(got, 0);
    }
    return 0;
  }

  void check_fault(int fault) const {
    check(fault != changed, Errc::io_error,
          "cannot read {}: it was changed after it was opened; load it again", path_.native());
    errno = fault;
    check_call(fault == 0, "read", path_);
  }

  void check_unchanged() const {
    struct stat now = {};
    check_call(fstat(descriptor(), &now) == 0, "read", path_);
    const bool same = now.st_size == opened_.st_size &&
                      now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
                      now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec;
    check_fault(same ? 0 : changed);
  }

 private:
  File file_;
  Path path_;
  struct stat opened_ = {};
};

class Region {
 public:
  Region(std::shared_ptr<const OpenFile> file, Extent offset, Extent size)
      : file_(std::move(file)), offset_(offset), size_(size) {}

  /// No other thread may have the tensor yet.
  void seal() {
    if (!checksums_.empty()) return;
    std::vector<std::size_t> checksums(core::ceil_div(size_, block_size));
    each_block(0, size_, [&](Extent block, std::byte* spare) {
      return read_block(block, spare, checksums[block]);
    });
    file_->check_unchanged();
    checksums_ = std::move(checksums);
  }

  void read(Extent begin, std::span<std::byte> to) const {
    const Extent end = begin + std::ssize(to);
    each_block(begin, end, [&](Extent block, std::byte* spare) {
      const Extent start = block * block_size, first = std::max(begin, start),
                   count = std::min(end, start + block_size) - first;
      std::byte* place = to.data() + (first - begin);
      const bool whole = count == length_of(block);
      std::size_t checksum = 0;
      if (const int fault = read_block(block, whole ? place : spare, checksum)) return fault;
      if (!whole) std::memcpy(place, spare + (first - start), count);
      return checksums_.empty() || checksum == checksums_[block] ? 0 : changed;
    });
    if (checksums_.empty()) file_->check_unchanged();
  }

 private:
  Extent length_of(Extent block) const { return std::min(block_size, size_ - block * block_size); }

  int read_block(Extent block, std::byte* to, std::size_t& checksum) const noexcept {
    const Extent length = length_of(block);
    if (const int fault = file_->read(offset_ + block * block_size, length, to)) return fault;
    checksum = core::Digest::of(to, length).low;
    return 0;
  }

  /// Calls `work` for each block with bytes from `begin` to `end`, with room for one.
  void each_block(Extent begin, Extent end, core::FunctionRef<int(Extent, std::byte*)> work) const {
    if (begin == end) return;
    const Extent first = begin / block_size, count = core::ceil_div(end, block_size) - first;
    const Extent shares = std::min<Extent>(count, core::available_threads());
    const auto spare = std::make_unique_for_overwrite<std::byte[]>(shares * length_of(0));
    std::atomic<int> fault{0};
    core::parallel_for(shares, block_size, [&](Extent from, Extent to, int) {
      for (Extent i = from * count / shares; i < to * count / shares && fault == 0; ++i)
        if (const int own = work(first + i, &spare[from * length_of(0)])) fault = own;
    });
    file_->check_fault(fault);
  }

  std::shared_ptr<const OpenFile> file_;
  Extent offset_, size_;
  std::vector<std::size_t> checksums_;
};

Source open_file(const Path& path) {
  check_path(path);
  Source source{{}, {}, path.native(), std::make_shared<OpenFile>(path)};
  if (source.size() > max_read_whole) return source;
  const auto contents = std::make_shared<std::string>(source.read(0, source.size()));
  return {*contents, contents, path.native()};
}

Extent Source::size() const { return file ? file->size() : std::ssize(bytes); }

std::string Source::read(Extent offset, Extent count) const {
  offset = std::min(offset, size());
  count = std::min(count, size() - offset);
  if (!file) return std::string{bytes.substr(offset, count)};
  std::string part(count, '\0');
  file->check_fault(file->read(offset, count, part.data()));
  file->check_unchanged();
  return part;
}

Stored Source::tensor(DType dtype, const Dims& shape, const Dims& strides, Extent offset) const {
  if (shape.contains(0)) return {Value::allocate(dtype, shape)};
  if (!file) return {Value::wrap(dtype, shape, strides, &bytes[offset], shape.product(), owner)};
  const Extent length = shape.product() * core::size_of(dtype);
  const auto region = std::make_shared<Region>(file, offset, length);
  const auto buffer = std::make_shared<core::DeviceBuffer>(
      core::current_device(), length,
      [region](Extent begin, std::span<std::byte> to) { region->read(begin, to); });
  return {Value{dtype, {shape, strides}, buffer}, region};
}

void seal(const Stored& stored) {
  if (!stored.region) return;
  const core::ThreadScope threads{core::usable_threads(stored.value.device()->threads)};
  if (stored.value.buffer()->size() > block_size / 2 && has_descriptors_to_spare())
    stored.region->seal();
  else
    stored.value.address();  // This reads it in.
}

int descriptor_of(const OpenFile& file) { return file.descriptor(); }

void check_unchanged(const OpenFile& file) { file.check_unchanged(); }
}  // namespace onednnl::io
