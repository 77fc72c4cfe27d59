#include "image.hpp"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <csetjmp>
#include <cstddef>
#include <cstring>
#include <format>
#include <fstream>
#include <limits>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace vision {
namespace {

using namespace std::string_view_literals;

const unsigned char* bytes_of(std::string_view data) {
  return reinterpret_cast<const unsigned char*>(data.data());
}

/// Reads at most `limit` bytes from the start of the file.
std::string read_bytes(const std::filesystem::path& file, std::uintmax_t limit) {
  if (std::filesystem::is_directory(file)) throw std::runtime_error("is a directory, not an image");
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(file, error);
  if (error) throw std::runtime_error(error.message());
  if (size == 0) throw std::runtime_error("the file is empty");
  std::string data(std::min(size, limit), '\0');
  std::ifstream stream(file, std::ios::binary);
  if (!stream.read(data.data(), std::ssize(data))) throw std::runtime_error("cannot read the file");
  return data;
}

/// The name of the format whose signature the file starts with, or nothing.
std::string_view format_of(std::string_view head) {
  struct Signature {
    std::size_t offset;
    std::string_view bytes;
    std::string_view format;
  };
  static constexpr Signature signatures[] = {
      {0, "\xFF\xD8\xFF", "JPEG"}, {0, "\x89PNG", "PNG"},
      {0, "GIF8", "GIF"},          {8, "WEBP", "WebP"},
      {4, "ftypavi", "AVIF"},      {4, "ftyphe", "HEIC"},
      {4, "ftypmif1", "HEIF"},     {0, "II*\0"sv, "TIFF"},
      {0, "MM\0*"sv, "TIFF"},      {0, "BM", "BMP"},
      {0, "\xFF\x0A", "JPEG XL"},  {4, "JXL ", "JPEG XL"},
      {4, "jP  ", "JPEG 2000"},    {0, "%PDF", "PDF"},
      {0, "<svg", "SVG"},
  };
  for (const auto& [offset, bytes, format] : signatures) {
    if (offset <= head.size() && head.substr(offset).starts_with(bytes)) return format;
  }
  return {};
}

Image allocate(std::int64_t width, std::int64_t height, int channels) {
  if (width * height > max_pixels) {
    throw std::runtime_error(
        std::format("{} x {} pixels is over the limit of {} pixels", width, height, max_pixels));
  }
  return {static_cast<int>(width), static_cast<int>(height),
          std::vector<std::uint8_t>(static_cast<std::size_t>(width * height * channels))};
}

/// The orientation tag of a JPEG file or of a block that starts with "Exif", 1 if there is none.
int exif_orientation(std::string_view data) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(bytes_of(data), static_cast<unsigned>(data.size())), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) {
    return exif_get_short(entry->data, order);
  }
  // The standard asks for a short, but some writers store a long.
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) {
    return static_cast<int>(exif_get_long(entry->data, order));
  }
  return 1;
}

Image turn_upright(Image stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transpose = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirror_y =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image upright = transpose ? allocate(stored.height, stored.width, 3)
                            : allocate(stored.width, stored.height, 3);
  auto out = upright.rgb.begin();
  for (int row = 0; row < upright.height; ++row) {
    for (int column = 0; column < upright.width; ++column) {
      std::ptrdiff_t x = transpose ? row : column;
      std::ptrdiff_t y = transpose ? column : row;
      if (mirror_x) x = stored.width - 1 - x;
      if (mirror_y) y = stored.height - 1 - y;
      out = std::copy_n(stored.rgb.begin() + 3 * (y * stored.width + x), 3, out);
    }
  }
  return upright;
}

/// JPEG files store ink inverted, as Adobe's programs write it: 255 is none.
void cmyk_to_rgb(std::vector<std::uint8_t>& samples) {
  const std::size_t pixels = samples.size() / 4;
  for (std::size_t i = 0; i < pixels; ++i) {
    const int black = samples[4 * i + 3];
    for (std::size_t c = 0; c < 3; ++c) {
      samples[3 * i + c] = static_cast<std::uint8_t>((samples[4 * i + c] * black + 127) / 255);
    }
  }
  samples.resize(3 * pixels);
}

[[noreturn]] void fail_jpeg(std::string_view cause) {
  throw std::runtime_error(
      std::format("cannot decode the JPEG data, which may be truncated or damaged: {}", cause));
}

/// Lets through only the warnings about quirks of cameras and editors that leave the pixels whole.
/// The text decides, since tj3GetErrorCode calls a fatal error a warning if one came before it.
void check_jpeg(tjhandle jpeg, int status) {
  if (status == 0) return;
  const char* cause = tj3GetErrorStr(jpeg);
  for (const char* harmless :
       {"extraneous bytes", "Invalid SOS parameters", "unknown JFIF revision",
        "Unknown Adobe color transform", "bad ICC marker"}) {
    if (std::strstr(cause, harmless) != nullptr) return;
  }
  fail_jpeg(std::strstr(cause, "two SOI markers") != nullptr ? "it ends before the picture does"
                                                             : cause);
}

Image decode_jpeg(std::string data) {
  // libjpeg only warns of a file that ends early, and reports no warning but the first, which may
  // be a harmless one. Another start marker makes reading past the end fatal. There are three, as a
  // cut scan header takes up to three bytes for its own.
  data += "\xFF\xD8\xFF\xD8\xFF\xD8";
  const std::unique_ptr<void, decltype(&tj3Destroy)> owner(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  tjhandle jpeg = owner.get();
  if (jpeg == nullptr) throw std::bad_alloc();

  check_jpeg(jpeg, tj3DecompressHeader(jpeg, bytes_of(data), data.size()));
  const int width = tj3Get(jpeg, TJPARAM_JPEGWIDTH);
  const int height = tj3Get(jpeg, TJPARAM_JPEGHEIGHT);
  if (width < 1 || height < 1) fail_jpeg("it holds no picture");
  const int space = tj3Get(jpeg, TJPARAM_COLORSPACE);
  const bool cmyk = space == TJCS_CMYK || space == TJCS_YCCK;
  Image image = allocate(width, height, cmyk ? 4 : 3);
  check_jpeg(jpeg, tj3Decompress8(jpeg, bytes_of(data), data.size(), image.rgb.data(), 0,
                                  cmyk ? TJPF_CMYK : TJPF_RGB));
  if (cmyk) cmyk_to_rgb(image.rgb);
  return turn_upright(std::move(image), exif_orientation(data));
}

/// Uses libpng's full interface, since the simplified one applies gamma, which PIL does not.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view data)
      : unread_(data),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    guarded([this] {
      png_set_read_fn(png_, this, on_read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_read_info(png_, info_);
    });
    Image image = allocate(png_get_image_width(png_, info_), png_get_image_height(png_, info_), 3);
    guarded([&] { read_rows(image); });

    png_bytep block = nullptr;
    png_uint_32 size = 0;
    if (png_get_eXIf_1(png_, info_, &size, &block) == 0) return image;
    std::string exif("Exif\0\0"sv);
    exif.append(reinterpret_cast<const char*>(block), size);
    return turn_upright(std::move(image), exif_orientation(exif));
  }

 private:
  /// libpng leaves `step` by longjmp on an error, so `step` must own nothing with a destructor.
  void guarded(const auto& step) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): exceptions may not cross libpng's C frames.
    if (setjmp(png_jmpbuf(png_)) != 0) {
      throw std::runtime_error("cannot decode the PNG data: " + error_);
    }
    step();
  }

  void read_rows(Image& image) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::ptrdiff_t row = 0; row < image.height; ++row) {
        png_read_row(png_, image.rgb.data() + 3 * row * image.width, nullptr);
      }
    }
    // The eXIf chunk may follow the pixels.
    png_read_end(png_, info_);
  }

  static void on_read(png_structp png, png_bytep out, std::size_t size) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, "the file is truncated");
    std::copy_n(bytes_of(unread), size, out);
    unread.remove_prefix(size);
  }

  static void on_error(png_structp png, const char* message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void on_warning(png_structp /*png*/, const char* /*message*/) {}

  std::string_view unread_;
  std::string error_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Image read_image(const std::filesystem::path& file) try {
  // The signature comes first, so that a video passed by mistake is not loaded.
  const std::string_view format = format_of(read_bytes(file, 16));
  constexpr auto whole = std::numeric_limits<std::uintmax_t>::max();
  if (format == "JPEG") return decode_jpeg(read_bytes(file, whole));
  if (format == "PNG") return PngDecoder(read_bytes(file, whole)).decode();
  if (format.empty()) throw std::runtime_error("not a JPEG or PNG image");
  throw std::runtime_error(
      std::format("{} files are not supported; convert it to JPEG or PNG", format));
} catch (const std::runtime_error& error) {
  throw std::runtime_error(std::format("{}: {}", file.string(), error.what()));
}

}  // namespace vision
