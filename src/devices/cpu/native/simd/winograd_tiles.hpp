// Where the tiles of Winograd's convolution lie, and the pixels that they read and write.
#pragma once
#include <algorithm>
#include <array>

#include "devices/cpu/native/simd/convolution.hpp"

namespace onednnl::native::simd {
/// The axes in the order in which a tile knows them: one that is not transformed, the one down its
/// lines, and the one across them.
struct TileAxes {
  struct Axis : Sweep::Axis {
    int number;
    Index pieces, span;                 ///< The span is the taps of a whole piece: 3 or 1.
    Index in_step, out_step, tap_step;  ///< In floats, in pixels and in taps.
  };
  std::array<Axis, 3> axes;
  Index image_floats, image_pixels = 1;
  Index offsets[36];  ///< Of a tile's inputs from its first.

  explicit TileAxes(const Winograd& p) : image_floats(p.sweep.in_stride) {
    Index taps = 1;
    for (int i = 2; i >= 0; --i) {
      const Sweep::Axis& axis = p.sweep.axes[i];
      const int place = i == p.across ? 2 : i > p.across ? i - 1 : i;
      axes[place] = {axis,         i,   p.pieces_on(i), p.transforms(i) ? 3 : 1, image_floats,
                     image_pixels, taps};
      image_floats *= axis.inputs;
      image_pixels *= axis.outputs;
      taps *= axis.size;
    }
    for (Index i = 0; i < 36; ++i)
      offsets[i] =
          i / 6 * axes[1].dilation * axes[1].in_step + i % 6 * axes[2].dilation * axes[2].in_step;
  }
};

/// A piece of the filters, by its first tap on each of the `TileAxes`.
struct Piece {
  std::array<Index, 3> first = {};

  Piece() = default;
  Piece(const TileAxes& t, Index number) {
    for (int i = 2; i >= 0; number /= t.axes[i--].pieces)
      first[i] = number % t.axes[i].pieces * t.axes[i].span;
  }
  Index taps_on(const TileAxes& t, int i) const {
    return std::min(t.axes[i].span, t.axes[i].size - first[i]);
  }
  void advance(const TileAxes& t) {
    for (int i = 2; i >= 0 && (first[i] += t.axes[i].span) >= t.axes[i].size; --i) first[i] = 0;
  }
};

/// The outputs of a tile: so many rows and columns of them are in the image.
struct TileOutputs {
  Index pixel, rows, columns;
};

/// Walks the tiles in the order of their first outputs.
class TileCursor {
 public:
  TileCursor(const Winograd& p, Index tile) : p_(p) {
    for (int i = 2; i >= 0; tile /= p.tiles_on(i--)) {
      const Index at = tile % p.tiles_on(i), gap = p.sweep.axes[i].dilation;
      phase_[i] = at % gap;
      first_[i] = p.transforms(i) ? at / gap * 4 * gap + phase_[i] : at;
    }
    image_ = tile;
  }

  void advance() {
    for (int i = 2; i >= 0; --i) {
      const Sweep::Axis& axis = p_.sweep.axes[i];
      ++first_[i];
      if (p_.transforms(i) && ++phase_[i] == axis.dilation) {
        phase_[i] = 0;
        first_[i] += 3 * axis.dilation;
      }
      if (first_[i] < axis.outputs) return;
      first_[i] = phase_[i] = 0;
    }
    ++image_;
  }

  TileOutputs outputs(const TileAxes& t) const {
    const auto count = [&](const TileAxes::Axis& axis) {
      const Index left = axis.outputs - first_[axis.number], gap = axis.dilation;
      return axis.span == 1 ? 1
                            : 1 + Index{left > gap} + Index{left > 2 * gap} + Index{left > 3 * gap};
    };
    Index pixel = image_ * t.image_pixels;
    for (const TileAxes::Axis& axis : t.axes) pixel += first_[axis.number] * axis.out_step;
    return {pixel, count(t.axes[1]), count(t.axes[2])};
  }

  /// The fewest taps that one of its outputs has in the image.
  Index fewest_taps(const TileAxes& t) const {
    Index product = 1;
    for (const TileAxes::Axis& axis : t.axes) {
      Index fewest = axis.size, at = first_[axis.number];
      for (Index i = 0; i < (axis.span == 1 ? 1 : 4) && at < axis.outputs;
           ++i, at += axis.dilation) {
        const Sweep::Axis::Taps taps = axis.taps_of(at);
        fewest = std::min(fewest, taps.end - taps.first);
      }
      product *= fewest;
    }
    return product;
  }

  /// Points at the pixels under a piece, and at `zeros` for those that no window has. False if that
  /// leaves none.
  template <int Lines>
  bool find_inputs(const TileAxes& t, const Piece& piece, const float* x, const float* zeros,
                   const float** pixels) const {
    Index corner = image_ * t.image_floats, starts[3];
    bool is_inside = true;
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      const TileAxes::Axis& axis = t.axes[i];
      starts[i] = first_[axis.number] * axis.stride - axis.before + piece.first[i] * axis.dilation;
      corner += starts[i] * axis.in_step;
      is_inside &= starts[i] >= 0 &&
                   starts[i] + (i == 2   ? 5
                                : i == 1 ? Lines - 1
                                         : 0) *
                                   axis.dilation <
                       axis.inputs &&
                   piece.first[i] + axis.span <= axis.size;
    }
    if (is_inside) {
#pragma GCC unroll 36
      for (int i = 0; i < Lines * 6; ++i) pixels[i] = x + corner + t.offsets[i];
      return true;
    }
    // Writes offsets, and -1 for what is outside. Returns a negative number if all are.
    const auto on_axis = [&]<int Count>(int i, Index(&out)[Count]) {
      const TileAxes::Axis& axis = t.axes[i];
      const Index reach = piece.taps_on(t, i) + 3;
      Index at = starts[i], all = -1;
#pragma GCC unroll 6
      for (Index j = 0; j < Count; ++j, at += axis.dilation)
        all &= out[j] = at >= 0 && at < axis.inputs && j < reach ? at * axis.in_step : -1;
      return all;
    };
    Index outer[1], down[Lines], across[6];
    const Index any = on_axis(0, outer) | on_axis(1, down) | on_axis(2, across);
    const Index start = image_ * t.image_floats + outer[0];
#pragma GCC unroll 36
    for (int i = 0; i < Lines * 6; ++i)
      pixels[i] = (outer[0] | down[i / 6] | across[i % 6]) < 0
                      ? zeros
                      : x + start + down[i / 6] + across[i % 6];
    return any >= 0;
  }

 private:
  const Winograd& p_;
  Index image_;
  std::array<Index, 3> first_, phase_;
};
}  // namespace onednnl::native::simd
