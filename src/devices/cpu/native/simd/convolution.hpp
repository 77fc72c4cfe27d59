// The vector kernels of f32 convolutions, channels last, on up to three spatial axes.
#pragma once
#include <algorithm>
#include <array>

#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
struct Sweep {
  /// An axis that the convolution lacks is one pixel long, and comes first.
  struct Axis {
    Index inputs = 1, outputs = 1, size = 1, stride = 1, dilation = 1, before = 0;

    bool operator==(const Axis&) const = default;

    /// The taps from `first` to `end` are those of an output that fall in the image.
    struct Taps {
      Index first, end;
      bool operator==(const Taps&) const = default;
    };
    Taps taps_of(Index output) const {
      const Index start = output * stride - before;
      const Index first = start >= 0 ? 0 : (dilation - 1 - start) / dilation;
      const Index end = start + (size - 1) * dilation < inputs
                            ? size
                            : (inputs - start + dilation - 1) / dilation;
      return first < end ? Taps{first, end} : Taps{0, 0};
    }
  };

  std::array<Axis, 3> axes;
  Index batch, groups;
  Index channels, filters;      ///< Of a group.
  Index in_stride, out_stride;  ///< Between pixels.

  Index taps() const { return axes[0].size * axes[1].size * axes[2].size; }
  Index depth() const { return taps() * channels; }
  Index pixels() const { return batch * axes[0].outputs * axes[1].outputs * axes[2].outputs; }
};

/// Row-major weights, and a factor for each filter or null.
struct FilterSource {
  const void* weights;
  bool is_transposed;  ///< They are [channels, filters, taps], and the taps are to be flipped.
  const float* scale;
};

struct Convolution {
  const float* x;
  const float* filters;  ///< Packed.
  const float* bias;     ///< May be null.
  float* out;
  Epilogue epilogue;
};

// direct.cpp
/// So few filters would leave most lanes empty, so the vectors run along each window instead.
inline bool has_few_filters(const Sweep& s, Index lanes) {
  return s.filters <= 4 && 2 * s.filters <= lanes && s.channels * s.axes[2].size >= 2 * s.filters;
}
Index direct_filter_floats(const Sweep& sweep);
void pack_direct_filters(const Sweep& sweep, const FilterSource& source, float* packed);
void convolve_directly(const Sweep& sweep, const Convolution& run);

// winograd.cpp
/// The axes that are transformed have no stride. There is one group, of 16 channels and 16 filters
/// or more.
struct Winograd {
  Sweep sweep;
  int across;    ///< The last axis that is transformed.
  bool is_flat;  ///< Else that is the last axis, and the one before it is transformed too.

  bool transforms(int axis) const { return axis == across || (!is_flat && axis == 1); }
  Index planes() const { return is_flat ? 6 : 36; }
  /// A transformed axis is cut into pieces of three taps, and any other into its taps.
  Index pieces_on(int axis) const {
    return transforms(axis) ? (sweep.axes[axis].size + 2) / 3 : sweep.axes[axis].size;
  }
  Index pieces() const { return pieces_on(0) * pieces_on(1) * pieces_on(2); }
  /// The four outputs of a tile lie a dilation apart.
  Index tiles_on(int axis) const {
    const Index outputs = sweep.axes[axis].outputs, gap = sweep.axes[axis].dilation;
    return transforms(axis) ? outputs / (4 * gap) * gap + std::min(outputs % (4 * gap), gap)
                            : outputs;
  }
  Index tiles() const { return sweep.batch * tiles_on(0) * tiles_on(1) * tiles_on(2); }
};

struct WinogradSizes {
  Index filters, scratch;  ///< In floats.
  Index spreads;           ///< How often a run transforms the filters.
};
WinogradSizes winograd_sizes(const Winograd& problem, Index threads);
void pack_winograd_filters(const Winograd& problem, const FilterSource& source, float* packed);
/// For the count of threads that its sizes were found for.
void convolve_transformed(const Winograd& problem, const Convolution& run, Index threads,
                          float* scratch);

// depthwise.cpp
/// Whether each channel has a filter of its own, or the groups are at most a vector wide and have
/// a kernel for that.
bool runs_by_lanes(const Sweep& sweep);
/// Writes [vectors of filters, taps, channels of a group, lanes].
void pack_by_lanes(const Sweep& sweep, const FilterSource& source, float* packed);
void convolve_by_lanes(const Sweep& sweep, const Convolution& run);
}  // namespace onednnl::native::simd
