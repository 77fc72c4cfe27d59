// Spectra, sampling, boxes and Einstein's notation.
#include <optional>

#include "../0.1/expect.hpp"
using namespace onednnl;

static_assert(equation_fits<"ij->j", Tensor<f32, 2>> && !equation_fits<"ij->j", Tensor<f32, 3>>);

int main() {
  const Tensor<f32, 1> ramp = arange<f32>(4);
  const auto spectrum = stft(ramp, 4, std::nullopt, StftOptions{.center = false});
  is(spectrum, {6, 0, -2, 2, -2, 0});
  is(istft(spectrum, 4, std::nullopt, IstftOptions{.center = false}), {0, 1, 2, 3});
  is(mel_filters(5, 1, 800, MelOptions{.mel_scale = MelScale::slaney}), {0, 0.5, 1, 0.5, 0});

  const Tensor<f32, 4> image = reshape(ramp, {1, 1, 2, 2});
  const GridSampleOptions options{GridSampleMode::linear, GridPadding::border, true};
  is(grid_sample(image, Tensor<f32, 4>::zeros({1, 1, 1, 2}), options), {1.5});
  const auto box = ok(Tensor<f32, 2>::from({0, 0, 0, 2, 2}, {1, 5}));
  is(roi_align(image, box, 2, RoiAlignOptions{.aligned = true}), {0, 1, 2, 3});
  const auto boxes = ok(Tensor<f32, 2>::from({0, 0, 2, 2, 5, 5, 6, 6, 0, 0, 2, 3}, {3, 4}));
  is(nms(boxes, arange<f32>(3), 0.5), {2, 1});

  is(nonzero(ramp), {1, 2, 3});
  is(einsum<"i,i">(ramp, ramp), {14});
  is(einsum<"abii">(image), {3});
  is(einsum<"i,j,j->i">(ramp, ramp, ramp), {0, 14, 28, 42});
}
