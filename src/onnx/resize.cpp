// The importer of Resize. What `interpolate` does not cover is a weighted sum along each axis.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
/// A scale of 1.2 is not quite that in f32. Rounding what follows from it to f32 makes sizes and
/// ties fall as their author meant, and as in ONNX Runtime. Far along an axis, f32 is too coarse.
double snapped(double number) {
  const double rounded = std::abs(number) < 0x1p24 ? static_cast<float>(number) : number;
  return std::abs(rounded - number) < 1e-3 ? rounded : number;
}

struct Axis {
  Extent from = 0;
  Extent to = 0;
  /// The scale as a fraction, so that positions between two sizes are exact.
  double numerator = 1;
  double denominator = 1;
  double start = 0;  ///< Of the region of interest, as a share of the axis.
  double end = 1;

  double scale() const { return numerator / denominator; }
  /// The length of the result before it is rounded.
  double exact() const { return numerator * static_cast<double>(from) / denominator; }
  bool is_exact() const { return std::abs(exact() - static_cast<double>(to)) < 1e-5 * scale(); }
};

class Resizer {
 public:
  explicit Resizer(In n)
      : n_(n),
        mode_(n.choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(n.version() < 11 ? "asymmetric"
                                  : n.choice("coordinate_transformation_mode",
                                             {"half_pixel", "half_pixel_symmetric",
                                              "pytorch_half_pixel", "align_corners", "asymmetric",
                                              "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        by_sizes_(n.optional(3) && n[3].size() > 0) {
    for (const Extent extent : n[0].shape()) axes_.push_back({extent, extent});
    Extents named = n.integers("axes");
    if (named.empty())
      while (named.size() < axes_.size()) named.push_back(std::ssize(named));
    std::vector<Axis*> chosen;
    for (const Extent axis : named) chosen.push_back(&axes_[checked_axis(axis, n[0].rank())]);
    if (by_sizes_)
      take_sizes(chosen);
    else
      take_scales(chosen);
    if (mapping_ != "tf_crop_and_resize") return;
    const std::vector<double> region = reals_in(counted(1, 2 * chosen.size()));
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      chosen[i]->start = region[i];
      chosen[i]->end = region[chosen.size() + i];
    }
  }

  Value result() const {
    if (n_[0].size() == 0) return filled(n_[0].dtype(), result_shape(), 0);
    if (is_interpolation()) {
      Extents sizes;
      for (const Axis& axis : std::span{axes_}.subspan(2)) sizes.push_back(axis.to);
      const bool rounds = !core::is_floating(n_[0].dtype());
      const Value y = ops::interpolate(
          rounds ? ops::cast(n_[0], DType::f32) : n_[0], spatial_of(sizes),
          {.mode = InterpolateMode::linear, .align_corners = mapping_ == "align_corners"});
      return rounds ? ops::cast(ops::round(y), n_[0].dtype()) : y;
    }
    if (const Value copies = repeated(); copies.ok()) return copies;
    const DType dtype = n_[0].dtype();
    Value x = mode_ == "nearest"          ? n_[0]
              : core::size_of(dtype) == 1 ? ops::cast(n_[0], DType::f32)
                                          : as_real(n_[0]);
    for (int i = 0; i < x.rank(); ++i)
      if (changes(axes_[i])) x = mode_ == "nearest" ? nearest(x, i) : weighted(x, i);
    if (x.dtype() != dtype) x = ops::cast(ops::round(x), dtype);
    for (int i = 0; i < x.rank() && mapping_ == "tf_crop_and_resize"; ++i) x = extrapolated(x, i);
    return x;
  }

 private:
  Dims result_shape() const {
    Dims shape;
    for (const Axis& axis : axes_) shape.push_back(axis.to);
    return shape;
  }

  /// A long table takes seconds to fill, so what does not fit in memory is refused before that.
  void check_room(const Axis& axis, Extent taps) const {
    if (axis.to * taps < 1 << 16) return;
    const Value result = Value::allocate(n_[0].dtype(), result_shape());
    const Value table = Value::allocate(DType::s64, {axis.to, taps, 2});
  }

  const Value& counted(int operand, std::size_t count) const {
    check(n_[operand].size() == static_cast<Extent>(count), Errc::invalid_shape,
          "its input {} should have {} numbers", n_[operand], count);
    return n_[operand];
  }

  static Extent checked_size(double size) {
    check(size >= 1 && size <= 1 << 28, Errc::invalid_shape, "the size {} is not from 1 to 2^28",
          size);
    return static_cast<Extent>(size);
  }

  void take_scales(const std::vector<Axis*>& chosen) {
    const Attribute* stated = n_.attribute("scales");  // Before opset 9.
    const std::vector<double> scales =
        stated ? stated->reals : reals_in(counted(n_.version() < 11 ? 1 : 2, chosen.size()));
    check(scales.size() == chosen.size(), Errc::invalid_arguments, "it has {} scales for {}",
          scales.size(), n_[0]);
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      Axis& axis = *chosen[i];
      if (axis.from == 0) continue;
      axis.numerator = scales[i];
      const double length = snapped(axis.exact());
      axis.to = checked_size(std::floor(length));
      // The standard's own cases align to the length before rounding, and all exporters to that
      // after.
      check(mapping_ != "align_corners" || scales[i] >= 1 || length - std::floor(length) < 1e-3 ||
                n_.flag("#exported"),
            Errc::unimplemented,
            "align_corners is ambiguous for a scale that shrinks {} to {}: give sizes", axis.from,
            length);
    }
  }

  void take_sizes(const std::vector<Axis*>& chosen) {
    check(!n_.optional(2) || n_[2].size() == 0, Errc::invalid_arguments,
          "it has both scales and sizes");
    const Extents sizes = integers_in(counted(3, chosen.size()));
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      Axis& axis = *chosen[i];
      check(axis.from > 0 || sizes[i] == 0, Errc::invalid_shape,
            "an empty axis of {} cannot grow to {}", n_[0], sizes[i]);
      if (axis.from == 0) continue;
      axis.numerator = static_cast<double>(sizes[i]);
      axis.denominator = static_cast<double>(axis.from);
      axis.to = checked_size(axis.numerator);
    }
    const std::string_view policy =
        n_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch") return;
    for (const Axis* axis : chosen)
      check(axis->from > 0, Errc::invalid_shape, "an empty axis of {} has no aspect ratio", n_[0]);
    const auto [smallest, largest] =
        std::minmax_element(chosen.begin(), chosen.end(),
                            [](const Axis* a, const Axis* b) { return a->scale() < b->scale(); });
    const Axis leader = policy == "not_larger" ? **smallest : **largest;
    for (Axis* axis : chosen) {
      axis->numerator = leader.numerator;
      axis->denominator = leader.denominator;
      axis->to = checked_size(std::round(axis->exact()));
    }
  }

  bool changes(const Axis& axis) const {
    return axis.scale() != 1 || axis.start != 0 || axis.end != 1;
  }

  bool is_interpolation() const {
    const auto fits = [&](const Axis& axis) {
      if (axis.to > 1 << 24) return false;
      return mapping_ == "align_corners" ||
             (axis.is_exact() &&
              (mapping_ == "half_pixel" || (mapping_ == "pytorch_half_pixel" && axis.to > 1)));
    };
    return mode_ == "linear" && !n_.flag("antialias") &&
           (core::is_floating(n_[0].dtype()) || core::size_of(n_[0].dtype()) == 1) &&
           axes_.size() >= 3 && axes_.size() <= 5 && !changes(axes_[0]) && !changes(axes_[1]) &&
           std::all_of(axes_.begin() + 2, axes_.end(), fits);
  }

  /// Where an element of the result lies in the input.
  double source(const Axis& axis, Extent index) const {
    const auto at = static_cast<double>(index), to = static_cast<double>(axis.to);
    const auto last = static_cast<double>(axis.from - 1);
    const auto unscaled = [&](double position) {
      const double quotient = position * axis.denominator / axis.numerator;
      return mode_ == "nearest" && !by_sizes_ ? snapped(quotient) : quotient;
    };
    if (mapping_ == "asymmetric") return unscaled(at);
    if (mapping_ == "tf_half_pixel_for_nn") return unscaled(at + 0.5);
    if (mapping_ == "tf_crop_and_resize")
      return to > 1 ? (axis.start * (to - 1 - at) + axis.end * at) * last / (to - 1)
                    : (axis.start + axis.end) * last / 2;
    if (mapping_ == "align_corners") return to > 1 ? at * last / (to - 1) : 0;
    if (mapping_ == "pytorch_half_pixel" && to == 1) return 0;
    if (mapping_ == "half_pixel_symmetric") return last / 2 + unscaled(at + 0.5 - to / 2);
    return unscaled(at + 0.5) - 0.5;
  }

  /// A position as an index, which may lie a little outside the axis. NaN is taken for 0.
  static Extent whole(const Axis& axis, double position) {
    const auto length = static_cast<double>(axis.from);
    return std::isnan(position) ? 0
                                : static_cast<Extent>(std::clamp(position, -length, 2 * length));
  }
  static Extent inside(const Axis& axis, Extent index) {
    return std::clamp<Extent>(index, 0, axis.from - 1);
  }

  Extents nearest_indices(const Axis& axis) const {
    const std::string_view rounding =
        n_.version() >= 11 ? n_.choice("nearest_mode",
                                       {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})
        : axis.scale() < 1 ? "ceil"
                           : "floor";
    check_room(axis, 1);
    Extents indices;
    for (Extent index = 0; index < axis.to; ++index) {
      const double at = source(axis, index);
      indices.push_back(
          inside(axis, whole(axis, rounding == "floor"               ? std::floor(at)
                                   : rounding == "ceil"              ? std::ceil(at)
                                   : rounding == "round_prefer_ceil" ? std::floor(at + 0.5)
                                                                     : std::ceil(at - 0.5))));
    }
    return indices;
  }

  Value nearest(const Value& x, int i) const {
    return ops::take(x, i, tensor_of(nearest_indices(axes_[i]), {axes_[i].to}));
  }

  /// The result as one copy, if it only repeats each element. Else an empty value.
  Value repeated() const {
    if (mode_ != "nearest" || mapping_ == "tf_crop_and_resize" || 2 * n_[0].rank() > max_rank)
      return {};
    Dims once, often;
    for (const Axis& axis : axes_) {
      if (axis.to % axis.from != 0) return {};
      const Extent times = axis.to / axis.from;
      if (changes(axis))
        for (Extent index = 0; const Extent source : nearest_indices(axis))
          if (source != index++ / times) return {};
      once = once + Dims{axis.from, 1};
      often = often + Dims{axis.from, times};
    }
    return ops::reshape(ops::broadcast_to(ops::reshape(n_[0], once), often), result_shape());
  }

  double filter(double distance, double a) const {
    const double d = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - d, 0.0);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? a * (((d - 5) * d + 8) * d - 4)
                   : 0;
  }

  Value weighted(const Value& x, int i) const {
    const Axis& axis = axes_[i];
    const double squeeze = n_.flag("antialias") ? std::min(axis.scale(), 1.0) : 1;
    const double a = n_.real("cubic_coeff_a", -0.75);
    const bool excludes = n_.flag("exclude_outside");
    const Extent radius = checked_size(std::ceil((mode_ == "linear" ? 1 : 2) / squeeze));
    check_room(axis, 2 * radius);
    Extents indices;
    std::vector<double> weights;
    for (Extent index = 0; index < axis.to; ++index) {
      const double at = source(axis, index);
      const Extent first = whole(axis, std::floor(at)) - radius + 1;
      double total = 0;
      for (Extent tap = first; tap < first + 2 * radius; ++tap) {
        indices.push_back(inside(axis, tap));
        const bool counts = !excludes || tap == indices.back();
        total +=
            weights.emplace_back(counts ? filter((static_cast<double>(tap) - at) * squeeze, a) : 0);
      }
      for (double& weight : std::span{weights}.last(2 * radius))
        weight = total == 0 ? 0 : weight / total;
    }
    const Value taps = ops::take(x, i, tensor_of(indices, {axis.to, 2 * radius}));
    const Dims shape = Dims{axis.to, 2 * radius} + Dims::filled(x.rank() - i - 1, 1);
    const Value shares = ops::cast(tensor_of(weights, shape), x.dtype());
    // A tap outside the filter must not bring its NaN or its infinity in.
    const Value terms = ops::where(ops::equal(shares, 0), 0, taps * shares);
    return ops::reduce(ops::Reducer::sum, terms, {i + 1}, false);
  }

  Value extrapolated(const Value& x, int i) const {
    const Axis& axis = axes_[i];
    Extents outside;
    for (Extent index = 0; index < axis.to; ++index) {
      const double at = source(axis, index);
      outside.push_back(at < 0 || at > static_cast<double>(axis.from - 1) ? 1 : 0);
    }
    const Value fill = ops::scalar(DType::f32, n_.real("extrapolation_value", 0));
    return ops::where(ops::cast(along(tensor_of(outside, {axis.to}), i, x.rank()), DType::boolean),
                      ops::cast(fill, x.dtype()), x);
  }

  In n_;
  std::string_view mode_;
  std::string_view mapping_;
  bool by_sizes_;
  std::vector<Axis> axes_;
};

Value resize(In n) { return Resizer{n}.result(); }

constexpr Importer resize_table[] = {
    {"Resize", resize, reads<1, 2, 3>},
    {"Upsample", resize, reads<1>},
};
}  // namespace

std::span<const Importer> resize_importers() { return resize_table; }
}  // namespace onednnl::importer
