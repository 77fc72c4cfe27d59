// GGUF files: those that tests/expected/gguf_types.py wrote with llama.cpp, and damaged ones.
#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "io/files.hpp"

using namespace checks;
using namespace files;

namespace {
using Matrix = Tensor<f32, 2>;
using Vector = Tensor<f32, 1>;

const Names types = {"F32",  "F16",  "BF16", "Q8_0", "Q4_0", "Q4_1",
                     "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"};

template <class Part>
struct Named {
  std::string key;
  Part part = {};

  void describe(Fields& fields) const {
    fields.skip(key);
    fields.rename(part, key);
  }
};

template <class Part>
Part part_of(const Path& path, const std::string& key) {
  Named<Part> named{key};
  ok(load(named, path, {.ignore = {"*"}}));
  return named.part;
}

/// The weights of a type, once they have proved to be those that the gguf package decodes.
Numbers checked_weights(const std::string& type) {
  const auto weight = part_of<Matrix>(data_file("types.gguf"), type + ".weight");
  std::vector<float> numbers = ok(weight.to_vector());
  for (float& number : numbers) number = number == 0 ? 0 : number;
  const Extent depth = weight.shape()[1];
  Numbers sums;
  for (Extent at = 0; at < weight.size(); at += depth)
    sums.push_back(static_cast<double>(
        crc32_z(0, reinterpret_cast<const Bytef*>(&numbers[at]), depth * sizeof(float))));
  REQUIRE(sums == values(part_of<Tensor<s64, 1>>(data_file("gguf/checksums.safetensors"),
                                                 type + ".weight")));
  return {numbers.begin(), numbers.end()};
}

/// The largest error of `x` times the weights, as a share of the sum of the terms' magnitudes.
double error_of(const Numbers& product, const Numbers& x, const Numbers& weights, Extent depth) {
  const Extent outputs = std::ssize(weights) / depth;
  REQUIRE(std::ssize(product) == std::ssize(x) / depth * outputs);
  double most = 0;
  for (Extent at = 0; at < std::ssize(product); ++at) {
    double sum = 0, size = 1e-30;
    for (Extent i = 0; i < depth; ++i) {
      const double term = x[at / outputs * depth + i] * weights[at % outputs * depth + i];
      sum += term;
      size += std::abs(term);
    }
    if (const double error = std::abs(product[at] - sum) / size; !(error <= most)) most = error;
  }
  return most;
}

std::string u32(std::uint32_t number) { return bytes({number}); }
std::string u64(std::uint64_t number) { return bytes({number}); }
std::string sized(const std::string& text) { return u64(text.size()) + text; }

/// The innermost extent comes first. The type 0 is F32, and 2 is Q4_0.
std::string entry(const std::string& name, std::initializer_list<std::uint64_t> extents = {8},
                  std::uint32_t type = 0, std::uint64_t offset = 0) {
  return sized(name) + u32(extents.size()) + bytes(extents) + u32(type) + u64(offset);
}

std::string gguf(const Names& entries, const Names& metadata = {}, std::size_t data = 32) {
  std::string file = "GGUF" + u32(3) + u64(entries.size()) + u64(metadata.size());
  for (const Names* list : {&metadata, &entries})
    for (const std::string& item : *list) file += item;
  file.resize((file.size() + 31) / 32 * 32 + data);
  return file;
}

void check_refused(const std::string& contents, std::initializer_list<std::string_view> words,
                   std::source_location where = std::source_location::current()) {
  Named<Vector> model{"x"};
  check_error(load_bytes(model, contents), Errc::invalid_file, words, where);
}

struct Three {
  Vector x, y, z;
};

std::string part_name(int part) { return "split-0000" + std::to_string(part) + "-of-00003.gguf"; }
std::string split_part(int part) { return read(Path{data_file("gguf")} / part_name(part)); }
}  // namespace

TEST_CASE("gguf: each type is decoded exactly, whole and by rows", "[vectors]") {
  for (const std::string& type : types) {
    INFO(type);
    const Numbers weights = checked_weights(type);
    const auto table = part_of<nn::Embedding<f32>>(data_file("types.gguf"), type);
    const Matrix& weight = table.weight;
    const Extent depth = weight.shape()[1];
    const auto ids = make<s64, 1>({18, 0, 5, 16, 3, 4, 18}, {7});
    Numbers rows;
    for (const s64 id : ok(ids.to_vector()))
      rows.insert(rows.end(), weights.begin() + id * depth, weights.begin() + (id + 1) * depth);
    CHECK(values(table(ids)) == rows);
    CHECK(values(compile(table)(ids)) == rows);
    // A table that is also multiplied is looked up in its packed form.
    const auto tied = compile([&](const Tensor<s64, 1>& at) {
      const Matrix found = table(at);
      return std::pair{found, Matrix{linear(found, weight)}};
    });
    CHECK(values(ok(tied(ids)).first) == rows);
    check_error(tied(ids + 1), Errc::out_of_range, {"19"});

    const Folder folder;
    ok(save(table, folder / "plain.safetensors"));
    CHECK(values(part_of<Matrix>(folder / "plain.safetensors", "weight")) == weights);
    if (!type.starts_with('Q')) continue;
    Quantized<Named<nn::Embedding<f32>>> small{Named<nn::Embedding<f32>>{type}}, again = small;
    ok(load(small, data_file("types.gguf"), {.ignore = {"*"}}));
    ok(save(small, folder / "small.safetensors"));
    ok(load(again, folder / "small.safetensors"));
    CHECK(values(again.model().part(ids)) == rows);
    CHECK(file_size(folder / "small.safetensors") < file_size(folder / "plain.safetensors") / 3);
  }
}

TEST_CASE("gguf: each type is multiplied as it is, and a row does not depend on its batch",
          "[vectors]") {
  for (const std::string& type : types) {
    INFO(type);
    const Numbers weights = checked_weights(type);
    const auto layer = part_of<nn::Linear<f32>>(data_file("types.gguf"), type);
    const Extent outputs = layer.weight.shape()[0], depth = layer.weight.shape()[1];
    const Matrix identity = cast<f32>(unsqueeze<1>(arange<s64>(depth)) == arange<s64>(depth));
    const auto exact = compile(layer, {.attributes = {AccumulationMode::f32}});
    CHECK(values(transpose<1, 0>(ok(exact(identity)))) == weights);
    if (type.starts_with('Q')) CHECK(exact.explain().find("packed " + type) != std::string::npos);

    Rng rng{1};
    const Matrix x = Matrix::normal(rng, {70, depth});
    CHECK(error_of(values(layer(x)), values(x), weights, depth) < 1e-6);
    using enum AccumulationMode;
    for (const auto& [mode, tolerance] : {std::pair{f32, 1e-6}, {strict, 2e-5}, {any, 4e-3}}) {
      INFO("mode " << static_cast<int>(mode));
      const auto fast = compile(layer, {.attributes = {mode}});
      const Numbers all = values(fast(x));
      CHECK(error_of(all, values(x), weights, depth) < tolerance);
      for (const Extent rows : {1, 3, 8, 9}) {
        INFO(rows << " rows");
        check_near(values(fast(slice<0>(x, 70 - rows, 70))),
                   {all.end() - rows * outputs, all.end()}, 0);
      }
    }
  }
}

TEST_CASE("gguf: layers of several types share an input, and pass on a gradient") {
  const auto weight = [](const std::string& type) {
    return part_of<Matrix>(data_file("types.gguf"), type + ".weight");
  };
  const auto plain = [](const std::string& type) -> Matrix {
    return cast<f32>(ok(Tensor<f64, 2>::from(checked_weights(type), {19, 512})));
  };
  using Weights = std::vector<Matrix>;
  const auto net = [](const Weights& weights) {
    return [=](const Matrix& x) {
      const Vector bias = arange<f32>(19);
      return sum(tanh(linear(x, weights[0]) / 9) * linear(x, weights[1], bias) +
                 linear(x, weights[2]) * linear(x, weights[3], bias));
    };
  };
  const Weights stored{weight("Q4_K"), weight("Q4_K"), weight("Q6_K"), weight("Q5_K")},
      widened{plain("Q4_K"), plain("Q4_K"), plain("Q6_K"), plain("Q5_K")};
  Rng rng{2};
  const Matrix x = Matrix::normal(rng, {2, 512});
  const CompileOptions exact{.attributes = {AccumulationMode::f32}};
  check_near(values(compile(net(stored), exact)(x)), values(net(widened)(x)), 1e-4);
  check_near(values(compile(grad(net(stored)), exact)(x)), values(grad(net(widened))(x)), 1e-4);
}

TEST_CASE("gguf: a type that is not supported is refused by its name") {
  Named<Matrix> model{"Q2_K.weight"};
  check_error(load(model, data_file("types.gguf"), {.ignore = {"*"}}), Errc::invalid_data_type,
              {"Q2_K.weight", "is Q2_K[1,512]", "not supported"});
  const Folder folder;
  check_error(save(Vector::ones({1}), folder / "x.gguf"), Errc::invalid_arguments, {"only read"});
}

TEST_CASE("gguf: metadata comes as JSON") {
  const Metadata expected{{"general.architecture", "none"},
                          {"numbers", "[3,-4]"},
                          {"words", R"(["a","é\""])"},
                          {"flag", "true"},
                          {"half", "0.5"},
                          {"large", "9223372036854775809"}};
  CHECK(ok(read_metadata(data_file("types.gguf"))) == expected);
}

TEST_CASE("gguf: a split file loads from any part, and a wrong or missing part is named") {
  const Folder folder;
  for (const int part : {1, 2, 3}) folder.write(part_name(part), split_part(part));
  for (const Path& path : {folder.path(), folder / part_name(1), folder / part_name(3)}) {
    Three model;
    ok(load(model, path));
    CHECK(values(concat<0>(std::vector{model.x, model.y, model.z})) == Numbers{1, 2, 3, 4, 5, 6});
  }
  Three model;
  const auto with_second = [&](const std::string& contents) {
    folder.write(part_name(2), contents);
    return load(model, folder / part_name(1));
  };
  check_error(with_second(split_part(3)), Errc::invalid_file, {part_name(2), "not part 2 of 3"});
  check_error(with_second(split_part(2).substr(0, 50)), Errc::invalid_file,
              {part_name(2), "truncated"});
  check_error(with_second(safetensors({one("y", 3)})), Errc::invalid_file, {"not a GGUF file"});
  const Names second = {sized("split.no") + u32(4) + u32(1),
                        sized("split.count") + u32(4) + u32(3)};
  check_error(with_second(gguf({entry("x")}, second)), Errc::invalid_file, {"as does another"});
  check_error(with_second(gguf({}, second, 0)), Errc::invalid_file, {"2 tensors", "should have 3"});
  remove(folder / part_name(2));
  check_error(load(model, folder.path()), Errc::io_error, {part_name(2), "missing"});
  check_error(load(model, folder.write("renamed.gguf", split_part(1))), Errc::invalid_file,
              {"one of 3 parts"});
  check_error(load(model, folder.path()), Errc::invalid_file, {"several GGUF files"});
}

TEST_CASE("gguf: a file that is cut anywhere is called truncated") {
  const std::string whole = read(data_file("types.gguf"));
  // The last 24 bytes are padding.
  for (std::size_t size = 4; size < whole.size() - 24; size += size < 1000 ? 7 : 997) {
    INFO(size);
    check_refused(whole.substr(0, size), {"truncated"});
  }
  check_refused(whole.substr(0, whole.size() - 25), {"truncated"});
}

TEST_CASE("gguf: an inconsistent header is refused with its cause") {
  const std::string good = gguf({entry("x")});
  const auto patched = [&](std::size_t at, const std::string& part) {
    return std::string{good}.replace(at, part.size(), part);
  };
  for (const std::string& contents : {good, patched(4, u32(2))}) {
    Named<Vector> model{"x"};
    ok(load_bytes(model, contents));
    CHECK(values(model.part) == Numbers(8, 0));
  }
  constexpr std::uint64_t huge = ~std::uint64_t{0};
  check_refused(patched(4, u32(1)), {"version 1"});
  check_refused(patched(4, u32(3 << 24)), {"big-endian"});
  for (const std::size_t count : {8, 16, 24}) check_refused(patched(count, u64(huge)), {"damaged"});
  check_refused(good + "more", {"4 trailing bytes"});

  check_refused(gguf({entry("x", {1, 1, 1, 1, 8})}), {"5 axes"});
  check_refused(gguf({entry("x", {huge, huge})}), {"past the limit"});
  check_refused(gguf({entry("x", {8}, 99)}), {"unknown type 99"});
  check_refused(gguf({entry("x", {16, 2}, 2)}), {"whole blocks", "Q4_0"});
  check_refused(gguf({entry("x", {8}, 0, huge)}), {"offset"});
  check_refused(gguf({entry("x"), entry("y")}), {"offset 0", "end at 32"});
  check_refused(gguf({entry("x"), entry("y", {8}, 0, 64)}, {}, 96), {"offset 64", "end at 32"});
  check_refused(gguf({entry("x"), entry("x", {8}, 0, 32)}, {}, 64), {"two tensors"});

  const auto with = [](const Names& metadata) { return gguf({entry("x")}, metadata); };
  const std::string number = sized("n") + u32(4) + u32(1);
  check_refused(with({number, number}), {"twice"});
  check_refused(with({sized("n") + u32(13)}), {"unknown type 13"});
  check_refused(with({sized("n") + u32(9) + u32(9)}), {"list of lists"});
  check_refused(with({sized("n") + u32(9) + u32(12) + u64(huge)}), {"damaged"});
  for (const std::uint32_t alignment : {0, 48})
    check_refused(with({sized("general.alignment") + u32(4) + u32(alignment)}), {"power of two"});
}
