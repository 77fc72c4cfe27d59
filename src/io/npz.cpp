// NumPy's npz format: a zip archive of npy files.
module;
#include <zip.h>

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
module onednnl.io;

namespace onednnl::io {
namespace {
constexpr std::string_view extension = ".npy";
/// The most that deflate can shrink anything by.
constexpr std::uint64_t max_deflation = 1032;

struct Discard {
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* member) const { zip_fclose(member); }
  void operator()(zip_source_t* source) const { zip_source_free(source); }
};
template <class T>
using Owned = std::unique_ptr<T, Discard>;

struct ZipError : zip_error_t {
  ZipError() : zip_error_t{} { zip_error_init(this); }
  ~ZipError() { zip_error_fini(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
};

Owned<zip_t> open_archive(Owned<zip_source_t> source, int flags, ZipError& error) {
  Owned<zip_t> archive{source ? zip_open_from_source(source.get(), flags, &error) : nullptr};
  if (archive) std::ignore = source.release();  // The archive frees it.
  return archive;
}

/// `room` is how much of the archive other members have not claimed. With the check on the ratio,
/// it keeps a small file from asking for much memory.
Source extract(const Source& source, zip_t* archive, const zip_stat_t& member,
               std::uint64_t& room) {
  const std::string name = quote(member.name);
  const bool deflated = member.comp_method == ZIP_CM_DEFLATE;
  if (!deflated && member.comp_method != ZIP_CM_STORE)
    source.refuse("compresses {} by a method other than deflate", name);
  if (member.comp_size > room || member.size > member.comp_size * (deflated ? max_deflation : 1))
    source.refuse("claims {} bytes for {}, more than it can hold", member.size, name);
  room -= member.comp_size;

  const Owned<zip_file_t> file{zip_fopen_index(archive, member.index, 0)};
  if (!file) source.refuse("has a member {} that cannot be read: {}", name, zip_strerror(archive));
  const auto size = static_cast<std::int64_t>(member.size);
  const auto buffer = std::make_shared<core::Buffer>(core::current_device(), size);
  // The checksum is tested only by a read past the end.
  char beyond = 0;
  if (zip_fread(file.get(), buffer->bytes(), member.size) != size ||
      zip_fread(file.get(), &beyond, 1) != 0) {
    const bool explained = zip_error_code_zip(zip_file_get_error(file.get())) != ZIP_ER_OK;
    source.refuse("has a damaged member {}: {}", name,
                  explained ? zip_file_strerror(file.get()) : "its size is wrong");
  }
  return {{reinterpret_cast<const char*>(buffer->bytes()), member.size},
          buffer,
          text("{} in {}", name, source.name)};
}
}  // namespace

Checkpoint parse_npz(const Source& source) {
  // PyTorch puts this member first, so even half a file shows it.
  if (source.bytes.substr(0, 512).find("/data.pkl") != std::string_view::npos)
    refuse_pickle(source);
  ZipError error;
  const Owned<zip_t> archive =
      open_archive(Owned<zip_source_t>{zip_source_buffer_create(source.bytes.data(),
                                                                source.bytes.size(), 0, &error)},
                   ZIP_RDONLY, error);
  if (!archive)
    source.refuse("is a truncated or damaged zip archive: {}", zip_error_strerror(&error));

  Checkpoint checkpoint;
  std::uint64_t room = source.bytes.size();
  for (zip_int64_t i = 0, count = zip_get_num_entries(archive.get(), 0); i < count; ++i) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), i, 0, &member) != 0)
      source.refuse("is a damaged zip archive: {}", zip_strerror(archive.get()));
    std::string_view key = member.name;
    if (key.ends_with('/')) continue;
    if (!key.ends_with(extension))
      source.refuse("is a zip archive but no npz file: it holds {}", quote(key));
    key.remove_suffix(extension.size());
    Stored stored = parse_npy(extract(source, archive.get(), member, room));
    if (!checkpoint.tensors.emplace(key, std::move(stored)).second)
      source.refuse("holds {} twice", quote(key));
  }
  return checkpoint;
}

void write_npz(const Path& path, const NamedValues& tensors) {
  replace_file(path, [&](const Path& temporary) {
    // libzip reads these when it closes the archive.
    std::deque<std::pair<std::string, Value>> contents;
    ZipError error;
    Owned<zip_t> archive =
        open_archive(Owned<zip_source_t>{zip_source_file_create(temporary.c_str(), 0, -1, &error)},
                     ZIP_CREATE | ZIP_TRUNCATE, error);
    if (!archive)
      fail(Errc::io_error, "cannot write {}: {}", path.native(), zip_error_strerror(&error));
    const auto check_zip = [&](bool succeeded) {
      if (!succeeded)
        fail(Errc::io_error, "cannot write {}: {}", path.native(), zip_strerror(archive.get()));
    };
    check_zip(
        zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1) == 0);
    for (const auto& [key, value] : tensors) {
      const auto& [header, elements] =
          contents.emplace_back(npy_header(value), core::in_row_major(value));
      const auto fragment = [](std::string_view bytes) {
        return zip_buffer_fragment_t{
            reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
      };
      const zip_buffer_fragment_t fragments[] = {fragment(header), fragment(bytes_of(elements))};
      Owned<zip_source_t> member{zip_source_buffer_fragment(archive.get(), fragments, 2, 0)};
      check_zip(member != nullptr);
      const std::string name = key + std::string{extension};
      const zip_int64_t index =
          zip_file_add(archive.get(), name.c_str(), member.get(), ZIP_FL_ENC_UTF_8);
      check_zip(index >= 0);
      std::ignore = member.release();  // The archive frees it.
      // The date is zip's first, 1 January 1980, so that equal tensors give equal files.
      check_zip(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0 &&
                zip_file_set_dostime(archive.get(), index, 0, (1 << 5) | 1, 0) == 0);
    }
    check_zip(zip_close(archive.get()) == 0);
    std::ignore = archive.release();  // Closing has freed it.
  });
}
}  // namespace onednnl::io
