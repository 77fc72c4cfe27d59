// The signal and vision ops against PyTorch's, from a file that tests/expected/resampling.py
// writes.
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "support/ways.hpp"

namespace {
using namespace checks;

/// `y` is a function of `a` and `b`, and `da` and `db` are gradients of its weighted sum.
template <int A, int B, int Y>
struct Call {
  Tensor<f32, A> a, da;
  Tensor<f32, B> b, db;
  Tensor<f32, Y> y;
};

struct Recorded {
  Call<2, 1, 4> stft, stft_plain, stft_long;
  Call<4, 1, 2> istft, istft_longer, istft_plain;
  Tensor<f32, 2> htk, slaney, candidates;
  std::vector<Call<4, 4, 4>> grids;
  Call<5, 5, 5> volume;
  std::vector<Call<4, 2, 4>> boxes;
  Call<4, 3, 3> einsum;
  Tensor<f32, 1> scores;
  Tensor<s64, 1> kept;
  Tensor<f32, 3> sparse;
  Tensor<s64, 2> nonzero;
};

Recorded recorded() {
  Recorded all;
  ok(load(all, data_file("resampling.safetensors")));
  return all;
}

using Flat = Tensor<f32, 1>;

/// Compiles one function type for all calls, which is quicker to build than one for each.
void check_flat(const std::function<Flat(const Flat&)>& function, const Flat& x, const Flat& y,
                const Flat& gradient) {
  check_all_ways(values(y), 2e-5, function, x);
  const auto loss = [&](const Flat& at) {
    return sum(function(at) * sin(cast<f32>(arange<s64>(y.shape()[0]))));
  };
  check_near(values(compile(grad(loss))(x)), values(gradient), 5e-5);
}

template <int A, int B, int Y, class Function>
void check_call(const Call<A, B, Y>& c, const Function& function) {
  const Flat a = flatten(c.a), b = flatten(c.b);
  const auto of_both = [&](const Flat& x) -> Flat {
    const Extent cut = a.shape()[0];
    const auto y = function(reshape(slice<0>(x, 0, cut), c.a.shape()),
                            reshape(slice<0>(x, cut, x.shape()[0]), c.b.shape()));
    return flatten(require(y, y.shape() == c.y.shape(), "the shape is not PyTorch's"));
  };
  check_flat(of_both, concat<0>(std::vector{a, b}), flatten(c.y),
             concat<0>(std::vector<Flat>{flatten(c.da), flatten(c.db)}));
}

TEST_CASE("stft, istft and the mel filters are PyTorch's") {
  const Recorded all = recorded();
  const auto forth = [](const Call<2, 1, 4>& c, Extent n_fft, const StftOptions& options) {
    INFO("stft of " << n_fft);
    check_call(c,
               [&](const auto& x, const auto& window) { return stft(x, n_fft, window, options); });
  };
  forth(all.stft, 16, {});
  forth(all.stft_plain, 15,
        {.hop_length = 5, .center = false, .normalized = true, .onesided = false});
  forth(all.stft_long, 521, {.hop_length = 400, .pad_mode = PadMode::constant, .normalized = true});
  const auto back = [](const Call<4, 1, 2>& c, Extent n_fft, const IstftOptions& options) {
    INFO("istft of " << n_fft);
    check_call(c,
               [&](const auto& x, const auto& window) { return istft(x, n_fft, window, options); });
  };
  back(all.istft, 16, {});
  back(all.istft_longer, 15, {.hop_length = 4, .normalized = true, .length = 27});
  back(all.istft_plain, 6, {.hop_length = 3, .center = false});
  check_near(values(mel_filters(33, 6, 16000)), values(all.htk), 1e-6);
  const MelOptions slaney{100, 7000, MelScale::slaney, true};
  check_near(values(mel_filters(33, 6, 22050, slaney)), values(all.slaney), 1e-9);
}

TEST_CASE("a long transform of any length finds a tone", "[cpu]") {
  for (const Extent length : {300'000, 65'537}) {
    const auto turns = cast<f64>(arange<s64>(length) * 1234) / length;
    const auto tone = cast<f32>(cos(turns * 6.283185307179586));
    const auto spectrum = stft(tone, length, std::nullopt, {.center = false}) / length;
    const auto expected = cast<f32>(arange<s64>(2 * (length / 2 + 1)) == 2 * 1234) / 2;
    check_near(values(max(abs(flatten(spectrum) - expected))), {0}, 1e-6);
  }
}

TEST_CASE("grid_sample is PyTorch's in every mode") {
  const Recorded all = recorded();
  REQUIRE(all.grids.size() == 18);
  for (int i = 0; i < 18; ++i) {
    INFO(i);
    const GridSampleOptions options{static_cast<GridSampleMode>(i / 6),
                                    static_cast<GridPadding>(i / 2 % 3), i % 2 == 1};
    check_call(all.grids[i],
               [&](const auto& x, const auto& grid) { return grid_sample(x, grid, options); });
  }
  check_call(all.volume, [](const auto& x, const auto& grid) { return grid_sample(x, grid); });
}

TEST_CASE("grid_sample reads no pixel for a place outside, and passes NaN on") {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float far = std::numeric_limits<float>::infinity();
  const auto x = make<f32, 3>({nan, 2, 4}, {1, 1, 3});
  const auto grid = make<f32, 3>({-9, 0.5F, 1e30F, -far, nan}, {1, 5, 1});
  const GridSampleOptions options{.align_corners = true};
  check_near(values(grid_sample(x, grid, options)), {0, 3, 0, 0, nan});
  check_near(values(grid_sample(cast<f64>(x), grid, options)), {0, 3, 0, 0, nan});
}

TEST_CASE("roi_align is torchvision's, by its kernel and by its parts") {
  const Recorded all = recorded();
  REQUIRE(all.boxes.size() == 4);
  for (int i = 0; i < 4; ++i) {
    INFO(i);
    const auto& c = all.boxes[i];
    const auto pool = [&](const auto& x, const auto& boxes) {
      return roi_align(x, boxes, {2, 3}, {0.5, i < 2 ? -1 : 2, i % 2 == 1});
    };
    check_call(c, pool);
    check_near(values(pool(cast<f64>(c.a), c.b)), values(c.y));
  }
}

TEST_CASE("einsum, nms and nonzero are PyTorch's") {
  const Recorded all = recorded();
  check_call(all.einsum,
             [](const auto& a, const auto& b) { return einsum<"...iij,k...j->k...i">(a, b); });
  check_near(values(nms(all.candidates, all.scores, 0.2)), values(all.kept), 0);
  check_near(values(nonzero(all.sparse)), values(all.nonzero), 0);
  CHECK(nonzero(scalar<f32>(2)).shape() == Shape{1, 0});
  CHECK(nonzero(Tensor<s8, 2>::zeros({3, 0})).shape() == Shape{0, 2});
}

TEST_CASE("the signal and vision ops name what is wrong") {
  const auto line = Flat::ones({8});
  const auto image = Tensor<f32, 4>::ones({1, 1, 4, 4});
  const auto matrix = Tensor<f32, 2>::ones({8, 4});
  check_error(compile([](const Flat& x) { return nonzero(x); })(line), Errc::invalid_graph,
              {"nonzero", "compiled"});
  check_error(compile([&](const Flat& x) { return nms(matrix, x, 0.5); })(line),
              Errc::invalid_graph, {"nms", "compiled"});
  check_error(nms(matrix, line, -1), Errc::invalid_arguments, {"threshold"});
  check_error(stft(line, 4, line), Errc::invalid_shape, {"window"});
  check_error(stft(line, 16, std::nullopt, {.center = false}), Errc::invalid_shape, {"frame"});
  check_error(
      istft(Tensor<f32, 3>::ones({5, 3, 2}), 8, arange<f32>(8), {.center = false}).to_vector(),
      Errc::invalid_arguments, {"windows", "sample 0"});
  check_error(grid_sample(image, image), Errc::invalid_shape, {"grid"});
  check_error(roi_align(image, Tensor<f32, 2>::ones({1, 5}), 2).to_vector(), Errc::out_of_range,
              {"index 1"});
  check_error(einsum<"ij,jk">(matrix, matrix), Errc::invalid_shape, {"einsum", "one letter"});
}
}  // namespace
