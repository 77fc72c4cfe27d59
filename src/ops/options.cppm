// The options of the ops. They are public: `onednnl` exports them as they are.
module;
#include <concepts>
#include <optional>
export module onednnl.ops:options;
import onednnl.core;

export namespace onednnl {
/// One number for all spatial axes, as in `2`, or one for each, as in `{2, 1}`.
class Spatial {
 public:
  template <std::integral... I>
    requires(sizeof...(I) >= 1 && sizeof...(I) <= 3)
  constexpr Spatial(I... values) : count_(sizeof...(I)), values_{static_cast<Extent>(values)...} {}

  /// How many numbers were given.
  constexpr int size() const { return static_cast<int>(count_); }
  /// The number for a spatial axis.
  constexpr Extent operator[](int axis) const { return values_[count_ == 1 ? 0 : axis]; }

 private:
  Extent count_;
  Extent values_[3];
};

/// As in PyTorch. `padding_end`, if given, pads the end of each axis and `padding` only its start.
struct ConvOptions {
  Spatial stride = 1;
  Spatial padding = 0;
  std::optional<Spatial> padding_end = {};
  Spatial dilation = 1;
  Extent groups = 1;
};

/// As `ConvOptions`, but padding is cut from the output, and `output_padding` added to its end.
struct ConvTransposeOptions {
  Spatial stride = 1;
  Spatial padding = 0;
  std::optional<Spatial> padding_end = {};
  Spatial output_padding = 0;
  Spatial dilation = 1;
  Extent groups = 1;
};

/// As in PyTorch: the stride defaults to the window, and padding is at most half the window.
struct PoolOptions {
  Spatial window = 2;
  std::optional<Spatial> stride = {};
  Spatial padding = 0;
  std::optional<Spatial> padding_end = {};
  Spatial dilation = 1;
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< For `avg_pool`: whether padding counts in the divisor.
};

/// `linear` is bilinear on two spatial axes and trilinear on three.
enum class InterpolateMode { nearest, nearest_exact, linear };

/// As in PyTorch. `align_corners` is for `linear` alone.
struct InterpolateOptions {
  InterpolateMode mode = InterpolateMode::nearest;
  bool align_corners = false;
};

/// `linear` is PyTorch's "bilinear" on any number of axes, and `cubic` its "bicubic".
enum class GridSampleMode { linear, nearest, cubic };

/// What `grid_sample` finds outside the image, as in PyTorch.
enum class GridPadding { zeros, border, reflection };

/// As in PyTorch. With `align_corners`, -1 and 1 are the centres of the outer pixels, and else
/// their edges.
struct GridSampleOptions {
  GridSampleMode mode = GridSampleMode::linear;
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;
};

/// As in torchvision.
struct RoiAlignOptions {
  double spatial_scale = 1;  ///< From the boxes' units to pixels.
  /// The samples along each side of a bin. If it is not positive, about one for each pixel.
  Extent sampling_ratio = -1;
  bool aligned = false;  ///< Moves the boxes by half a pixel, so that pixel i covers i to i + 1.
};

/// What `pad` fills with, as in PyTorch.
enum class PadMode { constant, reflect, replicate, circular };

/// `value` is for the `constant` mode.
struct PadOptions {
  PadMode mode = PadMode::constant;
  double value = 0;
};

/// As in PyTorch. The hop defaults to a quarter of `n_fft`.
struct StftOptions {
  std::optional<Extent> hop_length = {};
  bool center = true;  ///< Pads both ends by half of `n_fft`.
  PadMode pad_mode = PadMode::reflect;
  bool normalized = false;  ///< Divides by the root of `n_fft`.
  bool onesided = true;     ///< Keeps the first `n_fft / 2 + 1` frequencies.
};

/// As `StftOptions`. The signal is cut to `length`, or filled up with zeros.
struct IstftOptions {
  std::optional<Extent> hop_length = {};
  bool center = true;
  bool normalized = false;
  std::optional<Extent> length = {};
};

/// `htk` is logarithmic throughout, and `slaney` linear below 1000 Hz.
enum class MelScale { htk, slaney };

/// As in torchaudio. For librosa's and Whisper's filters, set both `slaney` options.
struct MelOptions {
  double f_min = 0;
  std::optional<double> f_max = {};  ///< The default is half the sample rate.
  MelScale mel_scale = MelScale::htk;
  bool slaney_norm = false;  ///< Each filter has an area of 1, and else a peak of 1.
};

/// `eps` is added to the variance.
struct NormOptions {
  double eps = 1e-5;
};

/// The sum of squares is divided by the count less `correction`.
struct VarianceOptions {
  double correction = 1;
};

/// Sorting is stable, and NaN ranks above infinity.
struct SortOptions {
  bool descending = false;
};

/// `largest = false` takes the smallest values.
struct TopkOptions {
  bool largest = true;
};

/// `reverse` runs from the last step to the first. The output keeps the input's order.
struct RecurrentOptions {
  bool reverse = false;
};

/// What a loss makes of the losses of the elements. `none` returns them all.
enum class Reduction { mean, sum, none };

/// As in PyTorch: labels equal to `ignore_index` count neither in the sum nor in the mean's
/// divisor.
struct CrossEntropyOptions {
  Extent ignore_index = -100;
  double label_smoothing = 0;
};
}  // namespace onednnl
