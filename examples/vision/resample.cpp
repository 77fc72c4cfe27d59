#include "resample.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

namespace vision {
namespace {

// PIL rounds its weights to this many binary places, and its pixels to bytes after each pass.
constexpr int weight_bits = 22;

double filter_value(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::bilinear) return std::max(1 - x, 0.0);
  // Keys' cubic with a = -1/2.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/// How the pixels of the crop along one axis draw on those of the source.
class Axis {
 public:
  Axis(std::int64_t source, std::int64_t scaled, std::int64_t crop, Filter filter)
      : filter_(filter),
        source_(source),
        size_(crop),
        offset_((scaled - crop) / 2),
        scale_(static_cast<double>(source) / static_cast<double>(scaled)),
        stretch_(std::max(scale_, 1.0)),
        reach_((filter == Filter::bilinear ? 1 : 2) * stretch_) {}

  std::int64_t size() const { return size_; }

  /// Pixel `i` draws on the source pixels from first(i) up to, but without, last(i).
  std::int64_t first(std::int64_t i) const { return nearest_edge(centre(i) - reach_); }
  std::int64_t last(std::int64_t i) const { return nearest_edge(centre(i) + reach_); }

  std::vector<std::int64_t> weights(std::int64_t i) const {
    std::vector<double> values;
    for (std::int64_t x = first(i), end = last(i); x < end; ++x) {
      values.push_back(
          filter_value(filter_, (static_cast<double>(x) - centre(i) + 0.5) / stretch_));
    }
    const double total = std::accumulate(values.begin(), values.end(), 0.0);
    std::vector<std::int64_t> fixed(values.size());
    std::ranges::transform(values, fixed.begin(), [total](double value) {
      return std::llround(std::ldexp(value / total, weight_bits));
    });
    return fixed;
  }

 private:
  double centre(std::int64_t i) const { return (static_cast<double>(offset_ + i) + 0.5) * scale_; }

  std::int64_t nearest_edge(double position) const {
    return std::clamp<std::int64_t>(std::llround(position), 0, source_);
  }

  Filter filter_;
  std::int64_t source_;
  std::int64_t size_;
  std::int64_t offset_;
  double scale_;
  double stretch_;
  double reach_;
};

/// Resamples the rows of `image` or its columns, those from `first_line` up to `last_line` only.
/// `origin` is the source coordinate along `axis` at which `image` starts.
Image resample_lines(const Image& image, bool rows, const Axis& axis, std::int64_t origin,
                     std::int64_t first_line, std::int64_t last_line) {
  const std::int64_t lines = last_line - first_line;
  Image out{static_cast<int>(rows ? axis.size() : lines),
            static_cast<int>(rows ? lines : axis.size()),
            std::vector<std::uint8_t>(static_cast<std::size_t>(3 * lines * axis.size()))};
  const auto offset = [rows](const Image& in, std::int64_t line, std::int64_t position) {
    return 3 * (rows ? line * in.width + position : position * in.width + line);
  };
  const std::int64_t step = offset(image, 0, 1);
  for (std::int64_t i = 0; i < axis.size(); ++i) {
    const std::vector<std::int64_t> weights = axis.weights(i);
    const std::int64_t first = axis.first(i) - origin;
    for (std::int64_t line = 0; line < lines; ++line) {
      std::array<std::int64_t, 3> sums{};
      std::int64_t at = offset(image, first_line + line, first);
      for (const std::int64_t weight : weights) {
        const std::uint8_t* pixel = image.rgb.data() + at;
        for (std::size_t c = 0; c < 3; ++c) sums[c] += weight * pixel[c];
        at += step;
      }
      std::ranges::transform(sums, out.rgb.data() + offset(out, line, i), [](std::int64_t sum) {
        const std::int64_t rounded = (sum + (1 << (weight_bits - 1))) >> weight_bits;
        return static_cast<std::uint8_t>(std::clamp<std::int64_t>(rounded, 0, 255));
      });
    }
  }
  return out;
}

}  // namespace

Image resize_and_crop(const Image& image, Size scaled, Size crop, Filter filter) {
  const Axis x(image.width, scaled.width, crop.width, filter);
  const Axis y(image.height, scaled.height, crop.height, filter);
  // PIL shrinks a very tall picture vertically first, which keeps the intermediate one small.
  const bool tall = image.height > std::int64_t{100} * image.width && scaled.height < image.height;
  const Axis& early = tall ? y : x;
  const Axis& late = tall ? x : y;
  const std::int64_t origin = late.first(0);
  const Image band = resample_lines(image, !tall, early, 0, origin, late.last(late.size() - 1));
  return resample_lines(band, tall, late, origin, 0, early.size());
}

}  // namespace vision
