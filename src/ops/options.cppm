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

/// What `pad` fills with, as in PyTorch.
enum class PadMode { constant, reflect, replicate, circular };

/// `value` is for the `constant` mode.
struct PadOptions {
  PadMode mode = PadMode::constant;
  double value = 0;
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
