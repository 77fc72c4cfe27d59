#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <format>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "vision/image.hpp"
#include "vision/processor.hpp"

namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Catch::Matchers::WithinAbs;
using nlohmann::json;
using vision::Processor;
using vision::read_image;

const fs::path root = ONEDNNL_SOURCE_DIR;
const fs::path fixtures = root / "tests/data/vision";

/// A folder that lasts as long as one test.
struct Scratch {
  fs::path folder = fs::temp_directory_path() / std::format("vision-{}", std::random_device()());

  Scratch() { fs::create_directory(folder); }
  ~Scratch() { fs::remove_all(folder); }

  fs::path write(const char* name, std::string_view content) const {
    std::ofstream(folder / name, std::ios::binary) << content;
    return folder / name;
  }

  Processor processor(std::string_view config, std::string_view model_type) const {
    write("preprocessor_config.json", config);
    write("config.json", std::format(R"({{"model_type": "{}"}})", model_type));
    return Processor::read(folder);
  }
};

std::vector<json> read_table(const char* name) {
  std::ifstream stream(fixtures / name);
  std::vector<json> rows;
  for (std::string line; std::getline(stream, line);) rows.push_back(json::parse(line));
  REQUIRE_FALSE(rows.empty());
  return rows;
}

std::string read_fixture(const char* name) {
  std::string data(fs::file_size(fixtures / name), '\0');
  std::ifstream(fixtures / name, std::ios::binary).read(data.data(), std::ssize(data));
  return data;
}

/// The same pixels as pattern() in tests/expected/vision.py.
vision::Image pattern(int width, int height) {
  vision::Image image{width, height, {}};
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      for (int c = 0; c < 3; ++c) {
        image.rgb.push_back(
            static_cast<std::uint8_t>(x * 37 + y * 101 + c * 59 + (x / 7) * (y / 5) * 13));
      }
    }
  }
  return image;
}

void check_refused(const fs::path& file, const std::string& cause) {
  CHECK_THROWS_WITH(read_image(file), StartsWith(file.string()) && ContainsSubstring(cause));
}

}  // namespace

TEST_CASE("read_image gives the pixels that PIL gives") {
  for (const json& row : read_table("images.jsonl")) {
    const std::string name = row["file"];
    CAPTURE(name);
    const vision::Image image = read_image(fixtures / name);
    std::string hex;
    for (const std::uint8_t byte : image.rgb) hex += std::format("{:02x}", byte);
    CHECK(image.width == row["size"][0].get<int>());
    CHECK(image.height == row["size"][1].get<int>());
    CHECK(hex == row["rgb"].get<std::string>());
  }
}

TEST_CASE("read_image names the file and what is wrong with it") {
  const Scratch scratch;
  check_refused(scratch.folder / "absent.png", "No such file");
  check_refused(scratch.folder, "is a directory");
  check_refused(scratch.write("blank.jpg", ""), "the file is empty");
  check_refused(scratch.write("page.jpg", "<html>Not found</html>"), "not a JPEG or PNG");
  check_refused(scratch.write("phone.jpg", std::string(4, '\0') + "ftypheic"), "HEIC");
  check_refused(fixtures / "other.gif", "GIF");
  check_refused(fixtures / "other.webp", "WebP");
  check_refused(fixtures / "other.bmp", "BMP");
  check_refused(fixtures / "other.tiff", "TIFF");
  check_refused(scratch.write("web.jpg", std::string(4, '\0') + "ftypavif"), "AVIF");
  for (const char* name : {"huge.jpg", "huge.png"}) {
    check_refused(fixtures / name, "60000 x 60000 pixels is over the limit of 250000000");
  }

  std::string damaged = read_fixture("rgb.png");
  damaged[damaged.find("IDAT") + 20] ^= 1;
  check_refused(scratch.write("damaged.png", damaged), "cannot decode the PNG data");
}

TEST_CASE("read_image refuses a file that is cut off at any byte") {
  const char* name = GENERATE("rgb.jpg", "progressive.jpg", "stray_bytes.jpg", "orientation_6.jpg",
                              "rgb.png", "interlaced.png");
  const Scratch scratch;
  const std::string data = read_fixture(name);
  for (std::size_t size = 4; size < data.size(); ++size) {
    CAPTURE(name, size);
    check_refused(scratch.write("cut", data.substr(0, size)), "truncated");
  }
}

TEST_CASE("Processor gives the values that transformers gives") {
  const Scratch scratch;
  for (const json& row : read_table("processors.jsonl")) {
    const json& source = row["source"];
    CAPTURE(row["config"].dump(), source.dump());
    const Processor processor =
        scratch.processor(row["config"].dump(), row["model_type"].get<std::string>());
    const std::vector<float> values =
        processor(source.is_string() ? read_image(root / source.get<std::string>())
                                     : pattern(source[0], source[1]));
    CHECK(processor.width() == row["size"][0].get<int>());
    CHECK(processor.height() == row["size"][1].get<int>());
    REQUIRE(std::ssize(values) == std::ptrdiff_t{3} * processor.width() * processor.height());

    for (std::size_t i = 0; i < row["samples"].size(); ++i) {
      CHECK_THAT(values[i * 7919 % values.size()], WithinAbs(row["samples"][i], 2e-6));
    }
    double sum = 0;
    for (std::size_t i = 0; i < values.size(); ++i)
      sum += values[i] * static_cast<double>(1 + i % 7);
    // One grey level in one pixel moves the sum by at least 1/255.
    CHECK_THAT(sum, WithinAbs(row["weighted_sum"], 2e-3));
  }
}

TEST_CASE("Processor copes with a strip that would scale to hundreds of gigabytes") {
  const bool wide = GENERATE(true, false);
  constexpr int length = 2'000'000;
  vision::Image strip{wide ? length : 1, wide ? 1 : length,
                      std::vector<std::uint8_t>(std::size_t{3} * length)};
  std::fill_n(strip.rgb.begin() + std::ptrdiff_t{3} * (length / 2 - 10), 60, 200);
  const Processor processor =
      Scratch().processor(R"({"size": 224, "do_rescale": false, "do_normalize": false})", "resnet");
  CHECK(std::ranges::count(processor(strip), 200.0F) == std::ptrdiff_t{3} * 224 * 224);
}

TEST_CASE("Processor names the setting that it cannot follow") {
  const Scratch scratch;
  const auto check = [&](const char* config, const char* model_type, const char* cause) {
    CHECK_THROWS_WITH(scratch.processor(config, model_type),
                      ContainsSubstring("config.json: ") && ContainsSubstring(cause));
  };
  CHECK_THROWS_WITH(Processor::read(scratch.folder),
                    ContainsSubstring("preprocessor_config.json: cannot open"));
  scratch.write("preprocessor_config.json", "{}");
  CHECK_THROWS_WITH(Processor::read(scratch.folder), ContainsSubstring("no image_processor_type"));
  check("{", "vit", "not valid JSON");
  check("[]", "vit", "expected a JSON object");
  check("{}", "clip", R"(model_type is "clip")");
  check(R"({"image_processor_type": "BitImageProcessor"})", "vit", "BitImageProcessor");
  check(R"({"image_processor_type": "ViTHybridImageProcessor"})", "vit", "ViTHybrid");
  check(R"({"do_center_crop": true})", "vit", "do_center_crop");
  check(R"({"do_resize": "yes"})", "vit", R"(do_resize is "yes"; expected a boolean)");
  check(R"({"do_flip_channel_order": true})", "vit", "not supported: do_flip_channel_order (true)");
  check(R"({"size": 8, "default_to_square": false})", "vit", "default_to_square is false");
  check(R"({"size": {"shortest_edge": 8, "longest_edge": 9}})", "resnet", "longest_edge");
  check(R"({"resample": 1})", "vit", "resample is 1");
  check(R"({"size": 0})", "vit", "size is 0");
  check(R"({"size": 22.4})", "vit", "size is 22.4");
  check(R"({"size": {"shortest_edge": 224}})", "vit", "a height and a width");
  check(R"({"size": {"height": 8, "width": 8}})", "resnet", "shortest_edge");
  check(R"({"size": 224, "crop_pct": 87.5})", "resnet", "crop_pct is 87.5");
  check(R"({"image_mean": [1, 2]})", "vit", "image_mean is [1,2]");
  check(R"({"image_std": 0})", "vit", "image_std is 0");
}

TEST_CASE("Processor refuses an image that it cannot bring to size") {
  const Processor fixed = Scratch().processor(R"({"size": 8, "do_resize": false})", "vit");
  CHECK_THROWS_WITH(fixed(pattern(8, 9)), ContainsSubstring("must be 8 x 8 pixels, not 8 x 9"));
  CHECK_THROWS_WITH(fixed(vision::Image{8, 8, {1, 2, 3}}), ContainsSubstring("not an RGB image"));
  CHECK_THROWS_WITH(fixed(vision::Image{}), ContainsSubstring("not an RGB image"));
}
