// The safetensors format, as its specification has it, and the kinds of path that `load` takes.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <format>
#include <optional>
#include <thread>

#include "support/memory.hpp"
//
#include "io/files.hpp"

using namespace checks;
using namespace files;
using namespace std::string_literals;

namespace {
struct One {
  Tensor<f32, 1> x;
};
struct Two {
  Tensor<f32, 1> x, y;
};

const std::string pair = bytes({1.5F, -2.0F});
const std::string x_entry = R"("x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]})";

std::string with_x(const std::string& fields, const std::string& data = pair) {
  return safetensors(R"({"x":{)" + fields + "}}", data);
}

void check_refused(const std::string& contents, std::initializer_list<std::string_view> words,
                   std::source_location where = std::source_location::current()) {
  One model;
  check_error(load_bytes(model, contents), Errc::invalid_file, words, where);
}

/// An engine that adds up what is allocated on it.
Engine counting_engine(std::size_t& total) {
  return ok(Engine::create({.allocate =
                                [&total](std::size_t size, std::size_t alignment) {
                                  total += size;
                                  return ::operator new(size, std::align_val_t{alignment});
                                },
                            .free =
                                [](void* block, std::size_t, std::size_t alignment) {
                                  ::operator delete(block, std::align_val_t{alignment});
                                }}));
}
}  // namespace

TEST_CASE("safetensors: every valid form of a header gives the same tensor") {
  for (const std::string& header : {
           "{" + x_entry + "}",
           "{" + x_entry + "} ",
           "{" + x_entry + "}  ",
           " {" + x_entry + "}\n ",
           R"({"__metadata__":null,)" + x_entry + "}",
           R"({"x":{"dtype":"U8","shape":[8],"data_offsets":[0,8]},)" + x_entry + "}",
           R"({"\u0078":{"data_offsets":[0,8],"note":{"shape":[3]},"shape":[2],"dtype":"F32"}})"s,
       }) {
    INFO(header);
    CHECK(values(loaded<One>(safetensors(header, pair)).x) == Numbers{1.5, -2});
  }
}

TEST_CASE("safetensors: a header's length may begin like another kind of file") {
  for (const std::size_t length : {0x3c, 0x7b, 0x280, 0x8b1f, 0xfeff}) {
    std::string header = "{" + x_entry + "}";
    header.resize(length, ' ');
    CHECK(values(loaded<One>(safetensors(header, pair)).x) == Numbers{1.5, -2});
  }
}

TEST_CASE("safetensors: every dtype, rank 0 and empty tensors") {
  struct All {
    Tensor<s64, 0> i;
    Tensor<f32, 2> e;
    Tensor<bf16, 1> b;
    Tensor<f16, 1> h;
    Tensor<s8, 1> s;
    Tensor<u8, 1> u;
    Tensor<s32, 1> w;
    Tensor<boolean, 1> t;
  };
  const auto check_all = [](const All& all) {
    CHECK(ok(all.i.item()) == (s64{1} << 60) + 1);
    CHECK(all.e.shape() == Shape{0, 3});
    CHECK(values(all.b) == Numbers{1, -3});
    CHECK(values(all.h) == Numbers{1, -2});
    CHECK(values(all.s) == Numbers{-1});
    CHECK(values(all.u) == Numbers{255});
    CHECK(values(all.w) == Numbers{-70000});
    CHECK(values(cast<s32>(all.t)) == Numbers{0, 1, 1, 1});
  };
  const auto all = loaded<All>(safetensors({
      {"u", "[1]", "\xff", "U8"},
      {"i", "[]", bytes({(s64{1} << 60) + 1}), "I64"},
      {"e", "[0,3]", ""},
      {"b", "[2]", bytes<std::uint16_t>({0x3f80, 0xc040}), "BF16"},
      {"h", "[2]", bytes<std::uint16_t>({0x3c00, 0xc000}), "F16"},
      {"s", "[1]", "\xff", "I8"},
      {"w", "[1]", bytes({-70000}), "I32"},
      {"t", "[4]", "\0\1\2\xff"s, "BOOL"},
  }));
  check_all(all);

  const Folder folder;
  ok(save(all, folder / "all.safetensors"));
  check_all(loaded<All>(read(folder / "all.safetensors")));
}

TEST_CASE("safetensors: loading allocates nothing, aligned or not, and uses the current engine") {
  for (const std::string padding : {"", " ", "  ", "   "}) {
    std::size_t allocated = 0;
    const Engine engine = counting_engine(allocated);
    const EngineScope scope{engine};
    const auto model = loaded<One>(safetensors("{" + x_entry + "}" + padding, pair));
    CHECK(allocated == 0);
    CHECK(model.x.engine() == engine);
    CHECK(values(model.x + 1) == Numbers{2.5, -1});
  }
}

TEST_CASE("safetensors: writing to a loaded tensor leaves the file alone") {
  const Folder folder;
  const std::string contents = safetensors("{" + x_entry + "}", pair);
  One model;
  ok(load(model, folder.write("m", contents)));
  ok(model.x.write([](std::span<float> x) { x[0] = 9; }));
  CHECK(values(model.x) == Numbers{9, -2});
  CHECK(read(folder / "m") == contents);
}

TEST_CASE("safetensors: a faulty file is refused with the cause") {
  const std::string header = "{" + x_entry + "}";
  check_refused(bytes<std::uint64_t>({100'000'001}) + header, {"limit of 100000000"});
  check_refused(bytes<std::uint64_t>({100'000'000}) + header, {"truncated", "header"});
  check_refused(safetensors(header, pair.substr(1)), {"truncated", "7 of 8 bytes"});
  check_refused(safetensors(header, pair + "x"), {"1 trailing"});
  check_refused(safetensors(header + '\0', pair), {"NUL"});
  check_refused(safetensors(header + "x", pair), {"JSON"});
  check_refused(safetensors("[]", ""), {"not a JSON object"});
  check_refused(safetensors(R"({"x":1})", ""), {"does not describe \"x\""});
  check_refused(safetensors(R"({"__metadata__":{"a":1}})", ""), {"metadata", "\"a\""});
  check_refused(
      safetensors("{" + x_entry + R"(,"y":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})",
                  pair),
      {"overlaps"});
  check_refused(with_x(R"("dtype":"F32","shape":[2],"data_offsets":[8,16])", pair + pair),
                {"gap of 8"});
  check_refused(with_x(R"("dtype":"F32","shape":[3],"data_offsets":[0,8])"), {"takes 12 bytes"});
  check_refused(with_x(R"("dtype":"F32","shape":[2],"data_offsets":[8,0])"), {"takes 8 bytes"});
  check_refused(with_x(R"("dtype":"ZZ","shape":[2],"data_offsets":[0,8])"), {"dtype \"ZZ\""});
  check_refused(with_x(R"("dtype":"F32","data_offsets":[0,8])"), {"lacks"});
  for (const std::string shape : {"[-2]", "[2.0]", "[[2]]", "2", "[18446744073709551615]"})
    check_refused(with_x(R"("dtype":"F32","data_offsets":[0,8],"shape":)" + shape), {"of sizes"});
  check_refused(with_x(R"("dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0])"),
                {"2^48"});
  check_refused(with_x(R"("shape":[1,1,1,1,1,1,1,1,1,1,1,1,2])"), {"more than 12"});
  check_refused(with_x(R"("note":)" + std::string(100'000, '[')), {"128 deep"});
}

TEST_CASE("safetensors: every part of a file is refused") {
  const std::string whole = safetensors("{" + x_entry + "}", pair);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    INFO(size);
    check_refused(whole.substr(0, size), {size == 0 ? "empty" : size == 1 ? "" : "truncated"});
  }
}

TEST_CASE("safetensors: a type that no tensor has matters only if it is used") {
  const std::string file = safetensors({one("x", 4), {"y", "[2]", "abcd", "I16"}});
  CHECK(values(loaded<One>(file, {.ignore = {"y"}}).x) == Numbers{4});
  Two two;
  check_error(load_bytes(two, file), Errc::invalid_data_type, {"\"y\"", "I16"});
}

TEST_CASE("load names other kinds of file") {
  check_refused("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", {"Git LFS"});
  check_refused("\n<!DOCTYPE html><title>404</title>", {"HTML"});
  check_refused("Entry not found", {"text", "Entry not found"});
  check_refused("\x80\x02\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19.", {"pickle"});
  check_refused("PK\3\4" + std::string(26, '\1') + "archive/data.pkl", {"pickle"});
  check_refused("GGUF\3\0\0\0\0\0\0\0"s, {"GGUF"});
  check_refused(std::string(100, '\0'), {"blank"});
  check_refused(R"({"hidden_size": 8})", {"weight_map"});
  check_refused("\1\2\3\4\5\6\7\10\11", {"not a safetensors, GGUF, npy or npz"});

  const Folder folder;
  One model;
  check_error(load(model, folder / "absent"), Errc::io_error, {"absent", "No such file"});
  check_error(load(model, ""), Errc::io_error, {"empty"});
  check_error(load(model, folder.path()), Errc::io_error, {"no .safetensors file"});
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  check_error(load(model, folder / "pipe"), Errc::io_error, {"not a regular file"});
  folder.write("pytorch_model.bin", "\x80\x02\x8a\x0al\xfc\x9c\x46\xf9");
  check_error(load(model, folder.path()), Errc::invalid_file, {"pytorch_model.bin", "pickle"});
}

TEST_CASE("load takes a folder with one file") {
  const Folder folder;
  const auto x_in_folder = [&] {
    One model;
    ok(load(model, folder.path()));
    return values(model.x);
  };
  folder.write("a.safetensors", safetensors({one("x", 1)}));
  CHECK(x_in_folder() == Numbers{1});
  folder.write("b.safetensors", safetensors({one("x", 2)}));
  One model;
  check_error(load(model, folder.path()), Errc::invalid_file, {"a.safetensors", "b.safetensors"});
  folder.write("model.safetensors", safetensors({one("x", 3)}));
  CHECK(x_in_folder() == Numbers{3});
}

TEST_CASE("load takes shards, by their index or their folder") {
  const Folder folder;
  const auto index = [&](const std::string& map) {
    return folder.write("model.safetensors.index.json",
                        R"({"metadata":{"total_size":8},"weight_map":{)" + map + "}}");
  };
  folder.write("1.safetensors", safetensors({one("x", 1), one("y", -1)}));
  folder.write("2.safetensors", safetensors({one("y", 2)}));
  for (const Path& path : {index(R"("x":"1.safetensors","y":"./2.safetensors")"), folder.path()}) {
    Two model;
    ok(load(model, path));
    CHECK(values(model.x) == Numbers{1});
    CHECK(values(model.y) == Numbers{2});
  }

  Two model;
  check_error(load(model, index(R"("x":"3.safetensors","y":"4.safetensors")")), Errc::io_error,
              {"missing", "3.safetensors", "4.safetensors"});
  check_error(load(model, index(R"("x":"2.safetensors")")), Errc::invalid_file,
              {"2.safetensors lacks \"x\""});
  check_error(load(model, index(R"("x":"a/../../1.safetensors")")), Errc::invalid_file,
              {"not in its folder"});
  check_error(load(model, index(R"("x":1)")), Errc::invalid_file, {"weight_map", "\"x\""});
  check_error(load(model, index(R"("x":"model.safetensors.index.json")")), Errc::invalid_file,
              {"not a safetensors file"});
  folder.write("3.safetensors", safetensors({one("z", 3), one("y", 3)}));
  check_error(load(model, index(R"("x":"1.safetensors","z":"3.safetensors")")), Errc::invalid_file,
              {"which of two shards", "\"y\""});
}

TEST_CASE("save writes the bytes that the format prescribes") {
  struct Model {
    Tensor<u8, 1> a;
    Tensor<f32, 2> m;
  };
  const Folder folder;
  const Metadata metadata{{"note", "a \"b\"\n"}};
  ok(save(Model{make<u8, 1>({7}, {1}), transpose<1, 0>(make<f32, 2>({1, 2, 3, 4}, {2, 2}))},
          folder / "m.safetensors", {.metadata = metadata}));
  std::string header = R"({"__metadata__":{"note":"a \"b\"\n"},)"
                       R"("m":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]},)"
                       R"("a":{"dtype":"U8","shape":[1],"data_offsets":[16,17]}})";
  header.resize(192 - 8, ' ');
  CHECK(read(folder / "m.safetensors") == safetensors(header, bytes<f32>({1, 3, 2, 4}) + "\7"));
  CHECK(ok(read_metadata(folder / "m.safetensors")) == metadata);
}

TEST_CASE("save replaces the file that a model was loaded from, and keeps its permissions") {
  const Folder folder;
  const Path path = folder.write("m", safetensors({one("x", 1), one("y", 2)}));
  permissions(path, std::filesystem::perms{0640});
  Two before, after;
  ok(load(before, path));
  ok(save(Two{before.y, before.x}, path));
  ok(load(after, path));
  CHECK(values(before.x) == Numbers{1});
  CHECK(values(after.x) == Numbers{2});
  CHECK(values(after.y) == Numbers{1});
  CHECK(status(path).permissions() == std::filesystem::perms{0640});
  CHECK(folder.names() == Names{"m"});
}

TEST_CASE("a failed save leaves the old file and nothing else") {
  const One model{Tensor<f32, 1>::zeros({100'000})};
  for (const std::string name : {"m.safetensors", "m.npy", "m.npz"}) {
    const Folder folder;
    const Path path = folder.write(name, "old");
    check_error(save(One{}, path), Errc::uninitialised, {"\"x\""});
    check_error(save(One{require(model.x, false, "no good")}, path), Errc::requirement_failed,
                {"no good"});
    check_error(save(model, path, {.metadata = {{"a", "\xff"}}}), Errc::invalid_arguments, {});
    check_error(save(model, folder / "absent" / name), Errc::io_error, {"No such file"});
    check_error(save(model, folder.path()), Errc::io_error, {"folder"});

    // A limit on the size of files stands in for a full disk.
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit tight{1000, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    const Result<void> cut_short = save(model, path);
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);
    check_error(cut_short, Errc::io_error, {name, "too large"});

    CHECK(read(path) == "old");
    CHECK(folder.names() == Names{name});
  }
}

namespace {
using Matrix = Tensor<f32, 2>;
constexpr Extent width = 1024;

/// Its file is too large to be read whole.
struct Large {
  nn::Linear<f32> first, second;
  Matrix unread;

  static Large of(double value) {
    const Matrix weight = Matrix::full({width, width}, value);
    return {{weight}, {weight}, weight};
  }
  Matrix operator()(const Matrix& x) const { return first(x) + second(x); }
};

Large large_from(const Path& path) {
  Large model;
  ok(load(model, path));
  return model;
}

bool is_all(const Matrix& x, float value) {
  const std::vector<float> elements = ok(x.to_vector());
  return std::count(elements.begin(), elements.end(), value) == x.size();
}

void overwrite(const Path& path, const Path& with) {
  copy_file(with, path, std::filesystem::copy_options::overwrite_existing);
}
}  // namespace

TEST_CASE("whatever is done to a large file, a model answers as before or names the file") {
  const Folder folder;
  const Path path = folder / "weights", ones = folder / "ones", twos = folder / "twos";
  ok(save(Large::of(1), ones));
  ok(save(Large::of(2), twos));
  for (const std::string deed : {"cp", "cp -p", "truncate", "write through a mapping", "rm", "mv",
                                 "mv over it", "save", "cp of the same"}) {
    INFO(deed);
    overwrite(path, ones);
    // A page that is dirty already takes further writes without any change of a timestamp.
    const std::size_t length = file_size(path);
    const int descriptor = open(path.c_str(), O_RDWR);
    auto* mapped = static_cast<char*>(mmap(nullptr, length, PROT_WRITE, MAP_SHARED, descriptor, 0));
    close(descriptor);
    mapped[length - 2] = '\x80';
    const auto written = last_write_time(path);
    const Large model = large_from(path);
    const auto fast = compile(model);
    CHECK(is_all(ok(fast(Matrix::ones({1, width}))), 2 * width));

    if (deed == "cp" || deed == "cp -p") overwrite(path, twos);
    if (deed == "cp -p") last_write_time(path, written);
    if (deed == "truncate") resize_file(path, 100);
    if (deed == "write through a mapping") mapped[length - 2] = 0;
    const bool lost =
        deed != "rm" && !deed.starts_with("mv") && deed != "save" && deed != "cp of the same";
    if (deed == "rm") remove(path);
    if (deed == "mv") rename(path, folder / "moved");
    if (deed == "mv over it") overwrite(folder / "new", twos), rename(folder / "new", path);
    if (deed == "save") ok(save(Large{model.second, model.first, Matrix::zeros({1, 1})}, path));
    if (deed == "cp of the same") overwrite(path, ones);
    munmap(mapped, length);

    for (const Extent rows : {1, 3})
      CHECK(is_all(ok(fast(Matrix::ones({rows, width}))), 2 * width));
    if (!lost) {
      CHECK(is_all(model.unread, 1));
      continue;
    }
    check_error(model.unread.to_vector(), Errc::io_error, {path.native(), "changed"});
    check_error(model.unread + 1, Errc::io_error, {path.native()});
    check_error(save(model, folder / "copy"), Errc::io_error, {path.native()});
    CHECK(std::format("{}", model.unread).find("changed") != std::string::npos);
  }
}

TEST_CASE("what was read stays, in every format, and a small file is read whole") {
  const Folder folder;
  for (const Extent rows : {Extent{3}, 3 * width}) {
    for (const char* name : {"x.safetensors", "x.npy", "x.npz"}) {
      ok(save(Matrix::ones({rows, width}), folder / name));
      Matrix x;
      ok(load(x, folder / name));
      if (rows > 3) CHECK(ok(max(x).item()) == 1);
      resize_file(folder / name, 0);
      CHECK(is_all(x, 1));
    }
  }
}

TEST_CASE("a packed weight is in memory once, also when threads race for it") {
  const Folder folder;
  ok(save(Large::of(1), folder / "weights"));
  CountingResource memory;
  const Engine engine = ok(Engine::create({.memory = &memory}));
  const EngineScope scope{engine};
  const Large model = large_from(folder / "weights");
  CHECK(memory.bytes == 0);
  const Matrix x = Matrix::ones({1, width});
  const auto fast = compile(model);
  CHECK(is_all(ok(fast(x)), 2 * width));
  CHECK(memory.bytes < 2.2 * width * width * 4);

  std::vector<Matrix> results(4);
  const Large again = large_from(folder / "weights");
  {
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < results.size(); ++i)
      threads.emplace_back(
          [&, i] { results[i] = i % 2 ? again(x) : compile(again)(x).value_or(Matrix{}); });
  }
  for (const Matrix& result : results) CHECK(is_all(result, 2 * width));
}

TEST_CASE("a part of an unread tensor is packed from its own bytes, at any alignment") {
  // Row i holds i, and the tensor starts at an odd place.
  const Extent rows = 2100;
  std::vector<float> elements;
  for (Extent i = 0; i < rows; ++i) elements.insert(elements.end(), width, static_cast<float>(i));
  const std::string data{reinterpret_cast<const char*>(elements.data()), elements.size() * 4};
  std::string header = R"({"x":{"dtype":"F32","shape":[2100,1024],"data_offsets":[0,8601600]}})";
  header.resize(101, ' ');
  const auto all = loaded<Matrix>(safetensors(header, data));
  const auto part = [&](const Matrix& x) { return linear(x, slice<0>(all, 45, 145)); };
  CHECK(values(compile(part)(Matrix::ones({1, width}))) == values((arange<f32>(100) + 45) * width));
}

TEST_CASE("loaded files leave most descriptors to the program") {
  const Folder folder;
  ok(save(Matrix::ones({2100, width}), folder / "x.npy"));
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const auto in_use = std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
  const rlimit tight{static_cast<rlim_t>(in_use) + 8, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &tight);
  std::vector<Matrix> all(12);
  const auto loads = [&](Matrix& x) { return load(x, folder / "x.npy").has_value(); };
  const bool succeeded = std::all_of(all.begin(), all.end(), loads);
  setrlimit(RLIMIT_NOFILE, &usual);
  REQUIRE(succeeded);
  CHECK(is_all(all.back(), 1));
}
