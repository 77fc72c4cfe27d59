// NumPy's npz format: a zip archive of npy files. Settings are JSON in its comments, which NumPy
// passes over: first in the archive's, and what does not fit there in those of the members.
module;
#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include <cstdio>
#include <deque>
#include <filesystem>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
constexpr std::string_view extension = ".npy";
/// The most that deflate can shrink anything by.
constexpr std::uint64_t max_deflation = 1032;
constexpr std::size_t comment_bytes = 60'000;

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

Owned<zip_source_t> zip_source_of(const Source& source, ZipError& error) {
  if (!source.file)
    return Owned<zip_source_t>{
        zip_source_buffer_create(source.bytes.data(), source.bytes.size(), 0, &error)};
  const int descriptor = fcntl(descriptor_of(*source.file), F_DUPFD_CLOEXEC, 0);
  check_call(descriptor >= 0, "read", source.name);
  std::FILE* stream = fdopen(descriptor, "rb");
  if (!stream) close(descriptor);
  check_call(stream != nullptr, "read", source.name);
  Owned<zip_source_t> made{zip_source_filep_create(stream, 0, -1, &error)};
  if (!made) std::fclose(stream);
  return made;
}

Metadata read_comments(const Source& source, zip_t* archive) {
  const char* first = zip_get_archive_comment(archive, nullptr, ZIP_FL_ENC_RAW);
  std::string json = first ? first : "";
  if (!json.starts_with(text("{{\"{}", setting_prefix))) return {};
  for (zip_uint64_t i = 0; json.size() == (i + 1) * comment_bytes; ++i)
    if (const char* more = zip_file_get_comment(archive, i, nullptr, ZIP_FL_ENC_RAW)) json += more;
  return parse_json_object(json, source.name);
}

bool write_comments(zip_t* archive, std::string_view json) {
  bool written = true;
  for (std::size_t i = 0; written && i * comment_bytes < json.size(); ++i) {
    const std::string part{json.substr(i * comment_bytes, comment_bytes)};
    const auto size = static_cast<zip_uint16_t>(part.size());
    written = 0 == (i == 0 ? zip_set_archive_comment(archive, part.data(), size)
                           : zip_file_set_comment(archive, i - 1, part.data(), size, 0));
  }
  return written;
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
  const auto buffer = std::make_shared<core::DeviceBuffer>(core::current_device(), size);
  zip_int64_t count = 0;
  core::to_device(*buffer->device(), buffer->address(), size,
                  [&](std::byte* to) { count = zip_fread(file.get(), to, member.size); });
  // The checksum is tested only by a read past the end.
  char beyond = 0;
  if (count != size || zip_fread(file.get(), &beyond, 1) != 0) {
    const bool explained = zip_error_code_zip(zip_file_get_error(file.get())) != ZIP_ER_OK;
    source.refuse("has a damaged member {}: {}", name,
                  explained ? zip_file_strerror(file.get()) : "its size is wrong");
  }
  const auto bytes = core::to_host(buffer, 0, size);
  return {{reinterpret_cast<const char*>(bytes.get()), member.size},
          bytes,
          text("{} in {}", name, source.name)};
}
}  // namespace

Checkpoint parse_npz(const Source& source) {
  // PyTorch puts this member first, so even half a file shows it.
  if (source.read(0, 512).find("/data.pkl") != std::string::npos) refuse_pickle(source);
  ZipError error;
  const Owned<zip_t> archive = open_archive(zip_source_of(source, error), ZIP_RDONLY, error);
  if (!archive)
    source.refuse("is a truncated or damaged zip archive: {}", zip_error_strerror(&error));

  Checkpoint checkpoint;
  std::uint64_t room = source.size();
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
  checkpoint.metadata = read_comments(source, archive.get());
  if (source.file) check_unchanged(*source.file);
  return checkpoint;
}

void write_npz(const Path& path, const NamedValues& tensors, const Metadata& metadata) {
  const std::string json = metadata.empty() ? "" : json_object(metadata);
  check(json.size() <= (tensors.size() + 1) * comment_bytes, Errc::invalid_arguments,
        "an .npz file has no place for {} bytes of settings; use .safetensors", json.size());
  replace_file(path, [&](const Path& temporary) {
    // libzip reads these when it closes the archive.
    std::deque<std::pair<std::string, HostBytes>> contents;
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
          contents.emplace_back(npy_header(value), core::in_row_major(core::transient(value)));
      const auto fragment = [](std::string_view bytes) {
        return zip_buffer_fragment_t{
            reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
      };
      const zip_buffer_fragment_t fragments[] = {fragment(header), fragment(elements.view)};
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
    check_zip(write_comments(archive.get(), json));
    check_zip(zip_close(archive.get()) == 0);
    std::ignore = archive.release();  // Closing has freed it.
  });
}
}  // namespace onednnl::io
