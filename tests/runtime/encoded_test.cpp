// Weights that stay encoded. The expected numbers are decoded here, from the layouts that
// docs/precision.md gives.
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <format>
#include <memory_resource>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "support/folder.hpp"
//
#include "support/checks.hpp"

using namespace checks;

namespace {
/// Calling a quantized one hands out its weight as that is held.
template <class D>
struct WeightHolder {
  Tensor<D, 2> weight;
  const Tensor<D, 2>& operator()() const { return weight; }
};

struct TransposedHolder {
  Tensor<f32, 2> weight;
  Tensor<f32, 2> operator()() const { return weight; }
  void describe(Fields& fields) const { fields.transpose(weight); }
};

template <class Code>
struct CodesFile {
  struct Parts {
    Tensor<Code, 2> codes;
    std::optional<Tensor<f32, 1>> scale = {}, step = {}, offset = {};
  } weight;
};

constexpr Extent coded_rows = 7, coded_depth = 141;

/// Writes a file of random codes, and gives the weights that they stand for. Every scale is a power
/// of two, so that these are exact in every floating dtype.
std::vector<double> write_codes(const std::filesystem::path& path, const std::string& scheme,
                                Extent rows = coded_rows, Extent depth = coded_depth) {
  std::minstd_rand random{11};  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const SaveOptions options{
      .metadata = {{"onednnl.quantized.version", "1"},
                   {"onednnl.quantized.weight.weight",
                    R"({"scheme":")" + scheme + R"(","shape":[)" + std::to_string(rows) + "," +
                        std::to_string(depth) + R"(],"transposed":0,"zero_point":0})"}}};
  std::vector<double> weights;
  if (scheme == "bf16") {
    for (Extent i = 0; i < rows * depth; ++i) weights.push_back((below(256) - 128) / 4.0);
    ok(save(CodesFile<bf16>{{cast<bf16>(ok(Tensor<f64, 2>::from(weights, {rows, depth})))}}, path,
            options));
  } else if (scheme == "static_int8") {
    std::vector<float> scale, step;
    std::vector<s8> codes;
    for (Extent i = 0; i < rows; ++i) scale.push_back(std::ldexp(1.0F, -below(3)));
    for (Extent i = 0; i < depth; ++i) step.push_back(std::ldexp(1.0F, -below(3)));
    for (Extent i = 0; i < rows * depth; ++i) {
      codes.push_back(static_cast<s8>(below(127) - 63));
      weights.push_back(static_cast<float>(codes.back()) * scale[i / depth] / step[i % depth]);
    }
    ok(save(CodesFile<s8>{{ok(Tensor<s8, 2>::from(codes, {rows, depth})),
                           ok(Tensor<f32, 1>::from(scale, {rows})),
                           ok(Tensor<f32, 1>::from(step, {depth})), Tensor<f32, 1>::zeros({rows})}},
            path, options));
  } else {
    const bool is_int4 = scheme == "int4";
    const Extent group = is_int4 ? 32 : 128;
    std::vector<u8> bytes;
    for (Extent row = 0; row < rows; ++row) {
      std::vector<float> scale, offset;
      for (Extent first = 0; first < depth; first += group) {
        scale.push_back(std::ldexp(1.0F, -below(4)));
        offset.push_back(scale.back() * static_cast<float>(-below(16)));
        for (const float number : {scale.back(), offset.back()})
          for (const int shift : {16, 24})
            bytes.push_back(static_cast<u8>(std::bit_cast<std::uint32_t>(number) >> shift));
      }
      for (Extent i = 0; i < depth; ++i) {
        const int code = below(is_int4 ? 16 : 256);
        weights.push_back(static_cast<float>(code) * scale[i / group] + offset[i / group]);
        if (is_int4 && i % 2 == 1)
          bytes.back() |= static_cast<u8>(code << 4);
        else
          bytes.push_back(static_cast<u8>(code));
      }
    }
    ok(save(CodesFile<u8>{{ok(Tensor<u8, 2>::from(bytes, {rows, std::ssize(bytes) / rows}))}}, path,
            options));
  }
  return weights;
}

template <class D>
void check_encoded_weight(const std::string& scheme) {
  INFO(scheme);
  using Rows = Tensor<D, 2>;
  const Folder folder;
  const std::vector<double> numbers = write_codes(folder / "codes", scheme);
  const Rows plain = cast<D>(ok(Tensor<f64, 2>::from(numbers, {coded_rows, coded_depth})));
  Quantized<WeightHolder<D>> holder;
  ok(load(holder, folder / "codes"));
  const Rows weight = holder();

  CHECK(values(weight) == numbers);
  CHECK(values(holder.model().weight) == numbers);
  CHECK(values(compile(holder)()) == numbers);
  const auto check_view = [&](const auto& view) {
    const Rows encoded = view(weight);
    const std::vector<double> expected = values(view(plain));
    CHECK(values(encoded) == expected);
    CHECK(values(-(-encoded)) == expected);
    const auto one = Rows::ones({1, 1});
    CHECK(values(compile([=](const Rows& x) { return encoded * x; })(one)) == expected);
    CHECK(values(compile([](const Rows& x, const Rows& y) { return x * y; })(encoded, one)) ==
          expected);
  };
  check_view([](const Rows& x) -> Rows { return x; });
  check_view([](const Rows& x) -> Rows { return transpose<1, 0>(x); });
  check_view([](const Rows& x) -> Rows { return slice<1>(slice<0>(x, 2, 5), 30, 140, 3); });
  check_view([](const Rows& x) -> Rows { return reshape(x, {coded_depth, coded_rows}); });
  check_view([](const Rows& x) -> Rows { return reshape(transpose<1, 0>(x), {21, 47}); });
  check_view(
      [](const Rows& x) -> Rows { return broadcast_to(slice<0>(x, 6, 7), {3, coded_depth}); });

  // Rows of the identity pick weights out exactly.
  const Rows identity = cast<D>(unsqueeze<1>(arange<s64>(coded_depth)) == arange<s64>(coded_depth));
  const auto product = compile([=](const Rows& x) { return linear(x, weight); });
  CHECK(values(product(identity)) == values(transpose<1, 0>(plain)));
  CHECK(product.explain().find(scheme == "static_int8" ? "int8" : scheme) != std::string::npos);
  const auto ids = make<s64, 1>({6, 0, 6, 3}, {4});
  const auto rows = compile([=](const Tensor<s64, 1>& at) { return take<0>(weight, at); });
  CHECK(values(rows(ids)) == values(take<0>(plain, ids)));

  CHECK(std::format("{}", slice<0>(weight, 3, 4)) == std::format("{}", slice<0>(plain, 3, 4)));
  ok(save(WeightHolder<D>{transpose<1, 0>(weight)}, folder / "plain"));
  WeightHolder<D> saved;
  ok(load(saved, folder / "plain"));
  CHECK(values(saved.weight) == values(transpose<1, 0>(plain)));
}

class PeakMemory final : public std::pmr::memory_resource {
 public:
  std::size_t held = 0, peak = 0;

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    peak = std::max(peak, held += bytes);
    return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  }
  void do_deallocate(void* block, std::size_t bytes, std::size_t alignment) override {
    held -= bytes;
    std::pmr::new_delete_resource()->deallocate(block, bytes, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};
}  // namespace

TEST_CASE("an encoded weight gives its numbers when it is read, viewed and recorded") {
  for (const std::string scheme : {"bf16", "int8", "int4", "static_int8"}) {
    check_encoded_weight<f32>(scheme);
    check_encoded_weight<f16>(scheme);
  }
}

TEST_CASE("a square weight of a transposed field keeps its side through a quantized file") {
  const Folder folder;
  const std::vector<double> numbers = write_codes(folder / "square", "int8", 40, 40);
  Quantized<TransposedHolder> first, second;
  ok(load(first, folder / "square"));
  CHECK(values(first()) == numbers);
  ok(save(first, folder / "again"));
  ok(load(second, folder / "again"));
  CHECK(values(second()) == numbers);
}

TEST_CASE("an encoded weight stays encoded, and is shared by the fields that hold it") {
  struct Twins {
    Tensor<f32, 2> a, b;
    Tensor<f32, 2> operator()() const { return b; }
  };
  using Rows = Tensor<f32, 2>;
  constexpr std::size_t as_f32 = std::size_t{512} * 512 * 4;
  PeakMemory memory;
  const EngineScope scope{ok(Engine::create({.threads = 1, .memory = &memory}))};
  const auto small = [] {
    Rng rng{12};
    const Rows weight = Rows::normal(rng, {512, 512});
    return ok(quantize(Twins{weight, weight}, {Precision::int8}));
  }();
  const Rows weight = small(), x = Rows::ones({1, 512});
  const std::size_t codes = memory.peak = memory.held;
  CHECK(codes < as_f32 / 3);

  const auto ids = make<s64, 1>({5, 500}, {2});
  values(compile([=](const Tensor<s64, 1>& at) { return take<0>(weight, at); })(ids));
  values(slice<0>(weight, 100, 104) + x);
  CHECK(memory.peak < codes + as_f32 / 8);
  values(compile([=](const Rows& in) { return linear(in, weight); })(x));
  CHECK(memory.peak < as_f32);

  values(weight);
  values(linear(x, weight));
  CHECK(std::format("{}", weight).starts_with("f32[512,512] [["));
  values(compile([](const Rows& in) { return sum(in); })(weight));
  CHECK(memory.held < codes + as_f32 / 8);
}
