// Low precision, and quantized models with their files.
#include <algorithm>
#include <filesystem>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <tuple>

#include "support/folder.hpp"
//
#include "support/checks.hpp"

using namespace checks;

namespace {
using Matrix = Tensor<f32, 2>;
using Images = Tensor<f32, 4>;

/// The size of the error as a share of the result's.
template <any_tensor T>
double error_of(const T& actual, const T& expected) {
  return ok((l2_norm(actual - expected) / l2_norm(expected)).item());
}

struct Language {
  nn::Embedding<f32> table;
  nn::Linear<f32> mix, head;

  static Language init() {
    Rng rng{5};
    Language model{nn::Embedding<f32>::init(rng, 50, 70), nn::Linear<f32>::init(rng, 70, 70), {}};
    model.head.weight = model.table.weight;
    return model;
  }
  Matrix operator()(const Tensor<s64, 1>& ids) const { return head(tanh(mix(table(ids)))); }
  Matrix rows(const Tensor<s64, 1>& ids) const { return table(ids); }
  void describe(Fields& fields) const {
    fields.tie(head.weight, table.weight);
    fields.transpose(mix.weight);
  }
};

struct Vision {
  nn::Conv2d<f32> first, grouped;
  nn::BatchNorm2d<f32> norm;
  nn::Linear<f32> head;

  static Vision init() {
    Rng rng{6};
    auto norm = nn::BatchNorm2d<f32>::init(16);
    norm.weight = Tensor<f32, 1>::uniform(rng, {16}, -2, 2);
    return {nn::Conv2d<f32>::init(rng, 8, 16, 3, {.padding = 1}),
            nn::Conv2d<f32>::init(rng, 16, 16, 3, {.padding = 1, .groups = 4}, nn::Bias::no), norm,
            nn::Linear<f32>::init(rng, 16 * 36, 10)};
  }
  Matrix operator()(const Images& images) const {
    const Images x = relu(norm(first(images)));
    return head(flatten<1>(grouped(x) + x));
  }
};
}  // namespace

TEST_CASE("weights that lie on the grid of their precision give the exact product") {
  Rng rng{7};
  for (const auto& [precision, levels] :
       {std::pair{Precision::bf16, 256}, {Precision::int8, 256}, {Precision::int4, 16}}) {
    for (const auto& [rows, depth, columns] : {std::tuple{1, 32, 1},
                                               {1, 301, 37},
                                               {5, 35, 16},
                                               {31, 643, 70},
                                               {1, 1024, 300},
                                               {1, 1101, 50},
                                               {13, 1601, 40},
                                               {149, 516, 33}}) {
      // Every group has both extremes, so that its grid is the integers.
      const auto place = arange<s64>(depth) % 32;
      const auto codes = Tensor<s64, 2>::uniform(rng, {columns, depth}, 0, levels);
      const auto weight = where(place == 0, 0, where(place == 1, levels - 1, codes)) - 7;
      const auto x = Tensor<s64, 2>::uniform(rng, {rows, depth}, -3, 4),
                 bias = Tensor<s64, 2>::uniform(rng, {1, columns}, -9, 9);
      const nn::Linear<f32> layer{cast<f32>(weight), cast<f32>(squeeze<0>(bias))};
      const auto expected = values(matmul(x, transpose<1, 0>(weight)) + bias);
      const auto fast = compile(layer, {.precision = precision});
      CHECK(values(fast(cast<f32>(x))) == expected);
      const auto relaxed =
          compile(layer, {.precision = precision, .attributes = {AccumulationMode::relaxed}});
      CHECK(values(relaxed(cast<f32>(x))) == expected);
      CHECK((relaxed.explain().find("in integers") == std::string::npos) ==
            (precision == Precision::bf16));
      // With 127 in each group, the grid of 8-bit rows is the integers too.
      const auto full = where(place == 0, -127, x);
      const auto any =
          compile(layer, {.precision = precision, .attributes = {AccumulationMode::any}});
      CHECK(values(any(cast<f32>(full))) == values(matmul(full, transpose<1, 0>(weight)) + bias));
      CHECK(fast.explain().find("f32 matmul") == std::string::npos);
      CHECK(values(ok(quantize(layer, {precision})).model().weight) == values(weight));
    }
  }
}

TEST_CASE("each precision errs as much as its bits allow, and no more") {
  Rng rng{8};
  const auto layer = nn::Linear<f32>::init(rng, 512, 96, nn::Bias::no);
  const auto x = Matrix::normal(rng, {40, 512});
  // Rounding uniform weights to n levels leaves 1 / (n - 1) of their size as error.
  for (const auto& [precision, most] : {std::pair{Precision::bf16, 1 / 300.0},
                                        {Precision::int8, 1.1 / 255},
                                        {Precision::int4, 1 / 15.0}}) {
    const Matrix y = ok(compile(layer, {.precision = precision})(x));
    CHECK(error_of(y, layer(x)) < most);
    CHECK(error_of(y, layer(x)) > most / 4);
    // Rounding to 16 bits, in units of at most 2^-14 of the largest of a group, which is near 3.
    const auto relaxed =
        compile(layer, {.precision = precision, .attributes = {AccumulationMode::relaxed}});
    CHECK(error_of(ok(relaxed(x)), y) < 3.0 / 16384 / 3.46);
    // And to 8 bits, in units of 1/127 of that.
    const auto any =
        compile(layer, {.precision = precision, .attributes = {AccumulationMode::any}});
    CHECK(error_of(ok(any(x)), y) < 3.0 / 127 / 3.46);
    CHECK(values(compile(ok(quantize(layer, {precision})))(x)) == values(y));
  }
}

TEST_CASE("sums of 16 bits cost the input two bits at most, and never saturate") {
  Rng rng{12};
  const CompileOptions options{.precision = Precision::int8, .attributes = {AccumulationMode::f16}};
  for (const auto& [rows, depth] : {std::pair{1, 301}, {4, 128}, {11, 899}}) {
    // All but a few codes are the largest, and the inputs are alike and of one sign.
    const auto place = broadcast_to(arange<s64>(depth), {37, depth});
    const nn::Linear<f32> layer{cast<f32>(place % 128 > 0) * 255};
    const auto fast = compile(layer, options);
    for (const Matrix& x :
         {Matrix::ones({rows, depth}), Matrix::uniform(rng, {rows, depth}, -2, -1)}) {
      // No unit is more than 4 / 126 of the largest input.
      const Matrix y = ok(fast(x));
      CHECK(error_of(y, layer(x)) < 2.0 / 126);
      CHECK(values(fast(slice<0>(x, 0, 1))) == values(slice<0>(y, 0, 1)));
    }
    const auto usual = nn::Linear<f32>::init(rng, depth, 96, nn::Bias::no);
    const auto x = Matrix::normal(rng, {rows, depth});
    CHECK(error_of(ok(compile(usual, options)(x)), usual(x)) < 2 * 3.0 / 127 / 3.46);
  }
}

TEST_CASE("a quantized model keeps ties and transposes through its file") {
  const Folder folder;
  const Language model = Language::init();
  const auto ids = make<s64, 1>({3, 49, 0}, {3});
  ok(save(model, folder / "plain.safetensors"));
  for (const Precision precision : {Precision::bf16, Precision::int8, Precision::int4}) {
    const auto quantized = ok(quantize(model, {precision}));
    const auto fast = compile(quantized);
    CHECK(error_of(ok(fast(ids)), model(ids)) < 0.1);
    check_near(values(compile(quantized, {.attributes = {AccumulationMode::f32}})(ids)),
               values(quantized(ids)), 1e-4);
    // By default the inputs are rounded to 16 bits, in units of at most 2^-14 of the largest.
    CHECK(error_of(ok(fast(ids)), quantized(ids)) < 1.0 / 16384);
    if (precision != Precision::bf16)
      CHECK(fast.explain().find("packed int8 rows") != std::string::npos);
    // A table keeps eight bits.
    CHECK(error_of(ok(compile(quantized, &Language::rows)(ids)), model.rows(ids)) < 0.01);

    const auto path = folder / "quantized.safetensors";
    ok(save(quantized, path, {.metadata = {{"by", "test"}}}));
    CHECK(std::filesystem::file_size(path) <
          0.55 * static_cast<double>(std::filesystem::file_size(folder / "plain.safetensors")));
    const Metadata metadata = ok(read_metadata(path));
    CHECK((metadata.at("onednnl.quantized.version") == "1" && metadata.at("by") == "test"));
    Language plain;
    ok(load(plain, path));
    CHECK(values(compile(plain)(ids)) == values(fast(ids)));
    Quantized<Language> loaded;
    ok(load(loaded, path));
    CHECK(values(compile(loaded)(ids)) == values(fast(ids)));
  }
}

TEST_CASE("a quantized file of version 1, written by hand, loads; a damaged one says why not") {
  struct Parts {
    Tensor<u8, 2> codes;
  };
  struct File {
    Parts weight;
  };
  // A scale of 0.5 and an offset of -1 as bf16, then the codes 1, 2 and 15.
  const File file{{make<u8, 2>({0x00, 0x3f, 0x80, 0xbf, 0x21, 0x0f}, {1, 6})}};
  const Folder folder;
  const auto path = folder / "file.safetensors";
  Quantized<nn::Linear<f32>> layer;
  const auto load_with = [&](const std::string& version, const std::string& entry) {
    ok(save(file, path,
            {.metadata = {{"onednnl.quantized.version", version},
                          {"onednnl.quantized.weight.weight", entry}}}));
    return load(layer, path);
  };
  ok(load_with("1", R"({"scheme":"int4","shape":[1,3],"transposed":0,"zero_point":0})"));
  check_error(load_with("2", "{}"), Errc::invalid_file, {"version", "2"});
  check_error(load_with("1", R"({"scheme":"int3","shape":[1,3]})"), Errc::invalid_file, {"int3"});
  check_error(load_with("1", R"({"scheme":"int4","shape":[1,300]})"), Errc::invalid_file,
              {"does not fit"});
  check_error(load_with("1", R"({"scheme":"int4","shape":[-1]})"), Errc::invalid_file, {"shape"});
  ok(save(file, path));
  check_error(load(layer, path), Errc::invalid_file, {"no quantized model"});
  check_near(values(layer.model().weight), {-0.5, 0, 6.5}, 0);
  check_near(values(compile(layer)(make<f32, 2>({2, 5, 4}, {1, 3}))), {25}, 0);
}

TEST_CASE("at bf16, a convolution still takes in the sum and the activation after it") {
  Rng rng{10};
  const auto first = nn::Conv2d<f32>::init(rng, 8, 8, 3, {.padding = 1}),
             second = nn::Conv2d<f32>::init(rng, 8, 8, 1);
  const auto block = [=](const Images& x) { return relu(second(relu(first(x))) + x); };
  const auto x = Images::normal(rng, {2, 8, 6, 6});
  const auto fast = compile(block, {.precision = Precision::bf16});
  CHECK(error_of(ok(fast(x)), block(x)) < 0.01);
  const std::string plan = fast.explain();
  INFO(plan);
  CHECK(plan.find("+ bias + relu") != std::string::npos);
  CHECK(plan.find("+ relu", plan.find("+ bias + add")) != std::string::npos);
}

TEST_CASE("a NaN stays in its row of a bf16 product or convolution of odd depth") {
  const auto rows = where(unsqueeze<1>(arange<s64>(64) % 2 == 1),
                          std::numeric_limits<float>::quiet_NaN(), Matrix::ones({64, 3}));
  const auto x = cast<bf16>(rows);
  const auto product = matmul(x, Tensor<bf16, 2>::ones({3, 32}));
  CHECK(ok(sum(cast<s64>(product == 3)).item()) == 32 * 32);
  const auto strided =
      conv(unsqueeze<0>(transpose<1, 0>(x)), Tensor<bf16, 3>::ones({32, 3, 1}), {.stride = 2});
  CHECK(values(strided) == std::vector<double>(1024, 3));
}

namespace {
/// Ours and oneDNN's, which runs them on some CPUs.
int int8_steps(const std::string& plan) {
  int count = 0;
  for (const char* name : {"[native int8 ", ", int8]"})
    for (auto at = plan.find(name); at != std::string::npos; at = plan.find(name, at + 1)) ++count;
  return count;
}

/// Whole numbers from 0 to `end - 1`, in no simple order.
Images scattered(const Shape<4>& shape, Extent end) {
  const auto place = arange<s64>(shape[0] * shape[1] * shape[2] * shape[3]);
  return reshape(cast<f32>(place * place % 1009 % end), shape);
}
}  // namespace

TEST_CASE("static int8 follows f32, as an option and as a saved model") {
  const Vision model = Vision::init();
  Rng rng{9};
  const std::vector samples{Images::normal(rng, {64, 8, 6, 6}), Images::normal(rng, {64, 8, 6, 6})};
  const Calibration calibration = ok(calibrate(model, samples));
  const auto fast =
      compile(model, {.precision = Precision::static_int8, .calibration = calibration});
  const auto x = Images::normal(rng, {5, 8, 6, 6});
  const Matrix y = ok(fast(x));
  CHECK(error_of(y, model(x)) < 0.04);
  INFO(fast.explain());
  CHECK(int8_steps(fast.explain()) == 3);
  const auto on_onednn = compile(
      model,
      {.precision = Precision::static_int8, .calibration = calibration, .route = Route::graph});
  CHECK(error_of(ok(on_onednn(x)), model(x)) < 0.04);
  CHECK(on_onednn.explain().find(", int8]") != std::string::npos);

  const Folder folder;
  ok(save(ok(quantize(model, {Precision::static_int8, calibration})),
          folder / "static.safetensors"));
  Quantized<Vision> loaded{
      {{.options = model.first.options}, {.options = model.grouped.options}, {}, {}}};
  ok(load(loaded, folder / "static.safetensors"));
  CHECK(values(compile(loaded)(x)) == values(y));
  CHECK(error_of(loaded(x), model(x)) < 0.04);
}

TEST_CASE("at static int8, a layer writes the codes that the next one reads") {
  // The steps are 1 and 2, so whole numbers up to 255 lose nothing.
  const Matrix identity = cast<f32>(unsqueeze<1>(arange<s64>(8)) == arange<s64>(8));
  const Matrix first = identity * 2, second = identity * 3;
  const auto chain = [=](const Matrix& x) { return linear(relu(linear(x, first)), second); };
  const Matrix top = Matrix::ones({1, 8}) * 255, x = reshape(arange<f32>(8) * 36, {1, 8});
  const auto fast = compile(chain, {.precision = Precision::static_int8,
                                    .calibration = ok(calibrate(chain, std::vector{top}))});
  check_near(values(fast(x)), {0, 216, 432, 648, 864, 1080, 1296, 1512}, 1e-3);
  INFO(fast.explain());
  CHECK(fast.explain().find(": u8[1,8] = linear") != std::string::npos);
  // oneDNN needs a step for the first layer's codes.
  const bool is_native = fast.explain().find("[native int8 ") != std::string::npos;
  CHECK(fast.explain().starts_with(is_native ? "2 steps" : "3 steps"));
}

TEST_CASE("at static int8, the codes between two layers keep to a clamp in each channel") {
  const Matrix identity = cast<f32>(unsqueeze<1>(arange<s64>(70)) == arange<s64>(70));
  // The second layer's weights differ, and so do the steps of its channels.
  const Matrix first = identity * 2, second = identity + slice<0>(identity, 0, 1) * 7;
  const Matrix x = reshape(scattered({1, 1, 9, 70}, 21), {9, 70}) - 10;
  for (const double low : {0.0, -3.0, -std::numeric_limits<double>::infinity()}) {
    const auto chain = [=](const Matrix& in) {
      return linear(clamp(linear(in, first), low, 6), second);
    };
    const auto fast = compile(chain, {.precision = Precision::static_int8,
                                      .calibration = ok(calibrate(chain, std::vector{x}))});
    CHECK(error_of(ok(fast(x)), chain(x)) < 0.04);
    CHECK(int8_steps(fast.explain()) == 2);
  }
}

TEST_CASE("static int8 convolutions quantise their own input, and clip what has no code") {
  struct Sizes {
    Extent channels, outputs, groups, size;
  };
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const auto [channels, outputs, groups, size] :
       {Sizes{70, 19, 1, 3}, {70, 70, 70, 3}, {24, 12, 6, 3}, {3, 20, 1, 7}, {9, 65, 1, 1}}) {
    CAPTURE(channels, groups);
    // With equal weights and steps of 1, nothing is rounded.
    const Images weight = Images::ones({outputs, channels / groups, size, size});
    const Images x = scattered({2, channels, 5, 67}, 256);
    const auto layer = [=, options = ConvOptions{.padding = size / 2, .groups = groups}](
                           const Images& in) { return conv(in, weight, options); };
    const auto fast =
        compile(layer, {.precision = Precision::static_int8,
                        .calibration = ok(calibrate(layer, std::vector{x * 0 + 255}))});
    const Images wild =
        where(x > 250, infinity,
              where(x < 3, std::numeric_limits<float>::quiet_NaN(), where(x < 6, -infinity, x)));
    CHECK(error_of(ok(fast(wild)), layer(where(x > 250, 255, where(x < 6, 0, x)))) < 1e-5);
    CHECK(int8_steps(fast.explain()) == 1);
  }
}

TEST_CASE("at static int8, a convolution of 1 by 1 reads the pixels that its stride meets") {
  // Each pixel is its own number in every channel. The step is 1, so they lose nothing.
  const Images x = broadcast_to(reshape(arange<f32>(20), {1, 1, 5, 4}), {1, 8, 5, 4});
  const auto strided = [&, weight = Images::ones({1, 8, 1, 1})](Extent padding) {
    const auto layer = [=](const Images& in) {
      return conv(in, weight, {.stride = 2, .padding = padding}) / 8;
    };
    const Calibration calibration = ok(calibrate(layer, std::vector{x * 0 + 255}));
    const auto fast =
        compile(layer, {.precision = Precision::static_int8, .calibration = calibration});
    const std::vector<double> result = values(fast(x));
    CHECK(int8_steps(fast.explain()) == 1);
    return result;
  };
  check_near(strided(0), {0, 2, 8, 10, 16, 18}, 1e-3);
  check_near(strided(1), {0, 0, 0, 0, 5, 7, 0, 13, 15, 0, 0, 0}, 1e-3);
}

TEST_CASE("an fpmath mode costs no more than the rounding to bf16, and keeps NaN") {
  Rng rng{6};
  const Images x = Images::normal(rng, {2, 64, 16, 16});
  const Images filters = Images::normal(rng, {64, 64, 3, 3});
  const Matrix weight = Matrix::normal(rng, {256, 256});
  const auto model = [=]<class D>(const Tensor<D, 4>& in) {
    const auto y = relu(conv(in, cast<D>(filters), {.padding = 1}));
    return linear(reshape(y, {128, 256}), cast<D>(weight));
  };
  const Matrix exact = cast<f32>(model(cast<f64>(x)));
  const Images marked = where(x == max(x), std::numeric_limits<float>::quiet_NaN(), x);
  for (const Route route : {Route::fastest, Route::graph}) {
    const auto fast = compile([=](const Images& in) { return model(in); },
                              {.attributes = {.fpmath_mode = FpmathMode::bf16}, .route = route});
    CHECK(error_of(ok(fast(x)), exact) < 0x1p-7);
    INFO(fast.explain());
    CHECK(values(isnan(ok(fast(marked)))) == values(isnan(model(cast<f64>(marked)))));
  }
}

TEST_CASE("static int8 does not saturate on the largest inputs and weights") {
  const nn::Conv2d<f32> convolution{Images::ones({16, 64, 1, 1})};
  const nn::Linear<f32> layer{Matrix::ones({16, 16})};
  const auto model = [=](const Images& x) { return layer(flatten<1>(convolution(x))); };
  const std::vector samples{Images::ones({4, 64, 1, 1})};
  const auto fast = compile(
      model, {.precision = Precision::static_int8, .calibration = ok(calibrate(model, samples))});
  check_near(values(fast(samples[0])), std::vector<double>(64, 1024));
}

TEST_CASE("static int8 refuses a missing, foreign or senseless calibration") {
  const Vision model = Vision::init();
  const auto x = Images::ones({1, 8, 6, 6});
  const Calibration foreign = ok(calibrate(Vision::init(), std::vector{x}));
  check_error(compile(model, {.precision = Precision::static_int8})(x), Errc::invalid_arguments,
              {"needs a calibration"});
  check_error(compile(model, {.calibration = foreign})(x), Errc::invalid_arguments,
              {"static_int8 alone"});
  check_error(compile(model, {.precision = Precision::static_int8, .calibration = foreign})(x),
              Errc::invalid_arguments, {"none of"});
  check_error(quantize(model, {Precision::static_int8, foreign}), Errc::invalid_arguments,
              {"none of"});
  check_error(calibrate(model, std::vector<Images>{}), Errc::invalid_arguments, {"no sample"});
  check_error(calibrate(model, std::vector{x / 0}), Errc::not_finite, {"conv"});
  check_error(calibrate(model, std::vector{Images::ones({1, 4, 6, 6})}), Errc::invalid_shape,
              {"conv"});
}

namespace {
/// The weights are the 16 levels of int4, but for one in each row that lies between two of them.
template <class D>
void check_fields_are_quantized() {
  using Rows = Tensor<D, 2>;
  const auto place = broadcast_to(arange<s64>(32), {3, 32});
  const nn::Linear<D> layer{cast<D>(where(place == 20, 4.25, cast<f32>(place % 16)))};
  const Rows x = cast<D>(slice<0>(place, 0, 1) == 20);
  const std::vector<double> rounded(3, 4);
  CHECK(values(layer(x)) == std::vector<double>(3, 4.25));
  CHECK(values(compile(layer, {.precision = Precision::int4})(x)) == rounded);

  const Folder folder;
  ok(save(ok(quantize(layer, {Precision::int4})), folder / "small"));
  Quantized<nn::Linear<D>> small;
  ok(load(small, folder / "small"));
  const auto fast = compile(small);
  CHECK(values(small(x)) == rounded);
  CHECK(values(fast(x)) == rounded);
  CHECK(fast.explain().find("int4 matmul") != std::string::npos);

  const auto calibrated = compile(layer, {.precision = Precision::static_int8,
                                          .calibration = ok(calibrate(layer, std::vector{x}))});
  check_near(values(calibrated(x)), values(layer(x)), 0.05);
  CHECK(int8_steps(calibrated.explain()) == 1);
}
}  // namespace

TEST_CASE("fields of every floating dtype are quantized") {
  check_fields_are_quantized<bf16>();
  check_fields_are_quantized<f16>();
  check_fields_are_quantized<f64>();
}

TEST_CASE("a precision that would change nothing is refused") {
  const nn::Conv2d<f32> convolution{Images::ones({2, 8, 3, 3})};
  check_error(compile(convolution, {.precision = Precision::int8})(Images::ones({1, 8, 3, 3})),
              Errc::invalid_arguments, {"int8 would change nothing"});
  check_error(quantize(convolution, {Precision::int4}), Errc::invalid_arguments, {"int4 would"});
  const Matrix x = Matrix::ones({32, 32});
  const auto of_arguments = [](const Matrix& in, const Matrix& weight) {
    return linear(in, weight);
  };
  check_error(compile(of_arguments, {.precision = Precision::int4})(x, x), Errc::invalid_arguments,
              {"constant"});
  const auto small = ok(quantize(nn::Linear<f32>{x}, {Precision::int8}));
  check_error(compile(small, {.precision = Precision::int4})(x), Errc::invalid_arguments,
              {"unquantized"});
  CHECK(values(compile(small, {.precision = Precision::int8})(x)) == values(x * 32));
}
