// Convolutions of bytes in which each channel has one filter of its own. Taps that lie below each
// other are first brought into one word, so that one instruction multiplies four or two of them.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/integer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/byte_depthwise.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// So many pixels are summed at a time.
constexpr Index strip_unit = 7;

/// A part of a line of the result, of one panel.
struct Strip {
  Index length;
  Spread across;
  Index span;  ///< The places of the input that it reads.

  explicit Strip(const Windows& w)
      : length(
            whole(units_in(w.output.width, units_in(w.output.width, 4 * strip_unit)), strip_unit)),
        across(Spread::shortest(w.across, length)),
        span(across.span(length)) {}
};

/// The bytes of a line that are stacked at a time.
template <int Lines>
using StackTag = hn::CappedTag<Byte, Lines == 4 ? tile_width : Index{2} * lanes>;

/// Writes a word for each channel, with its codes on all the lines.
template <int Lines>
HWY_INLINE void store_stacked(const hn::Vec<StackTag<Lines>> (&x)[Lines], Sum* words) {
  if constexpr (Lines == 2) {
    hn::StoreInterleaved2(hn::PromoteTo(HalfTag{}, x[0]), hn::PromoteTo(HalfTag{}, x[1]), HalfTag{},
                          reinterpret_cast<std::int16_t*>(words));
  } else if constexpr (tile_vectors == Lines) {
    Pairs twos[2][2];
#pragma GCC unroll 2
    for (Index i = 0; i < 2; ++i) {
      const auto a = transposed_words(x[2 * i]), b = transposed_words(x[2 * i + 1]);
      twos[0][i] = hn::BitCast(HalfTag{}, hn::InterleaveLower(byte_tag, a, b));
      twos[1][i] = hn::BitCast(HalfTag{}, hn::InterleaveUpper(byte_tag, a, b));
    }
    auto* out = reinterpret_cast<std::int16_t*>(words);
#pragma GCC unroll 2
    for (Index i = 0; i < 2; ++i, out += vector_bytes) {
      hn::Store(hn::InterleaveLower(HalfTag{}, twos[i][0], twos[i][1]), HalfTag{}, out);
      hn::Store(hn::InterleaveUpper(HalfTag{}, twos[i][0], twos[i][1]), HalfTag{},
                out + vector_bytes / 2);
    }
  } else {
    hn::StoreInterleaved4(x[0], x[1], x[2], x[3], StackTag<Lines>{},
                          reinterpret_cast<Byte*>(words));
  }
}

/// Writes a row of words for each place of a strip's input, from the taps of so many lines from
/// `tap` on.
template <int Lines, bool FromFloats>
void stack_taps(const Panel& panel, const Strip& strip, Index image, Index line, Index tap,
                Index first, Index count, Sum* words) {
  using Element = std::conditional_t<FromFloats, float, Byte>;
  constexpr StackTag<Lines> d;
  constexpr Index width = hn::MaxLanes(d);
  // Stores of bytes could alias anything that is not a local copy.
  const ByteProduct& p = panel.product;
  const Image input = p.windows.input;
  const float* const factors = FromFloats ? p.x_factor + panel.first : nullptr;
  const Byte zero = p.unsigned_zero();
  const auto flip = hn::Set(d, p.x_flip());
  const Index columns = panel.columns;
  // The padding is one pixel, which a line in it never leaves.
  Element padding[tile_width];
  std::fill_n(padding, tile_width, FromFloats ? 0 : p.x_zero);
  const Element* starts[Lines];
  Index strides[Lines];
#pragma GCC unroll 4
  for (Index i = 0; i < Lines; ++i) {
    const Windows::Axis& down = p.windows.down;
    const Index y = line * down.stride - down.before + (tap + i) * down.dilation;
    const bool is_there = tap + i < down.size && y >= 0 && y < input.height;
    starts[i] = is_there ? reinterpret_cast<const Element*>(p.x.data) + panel.first +
                               (image * input.height + y) * input.width * input.stride
                         : padding;
    strides[i] = is_there ? input.stride : 0;
  }
  const auto pad = [&](Index places) HWY_ATTR {
    const Integers word =
        hn::Set(IntegerTag{}, static_cast<Sum>(zero * (Lines == 4 ? 0x01010101U : 0x00010001U)));
    for (Index i = 0; i < places * tile_vectors; ++i, words += lanes)
      hn::Store(word, IntegerTag{}, words);
  };
  Spread{strip.across}.each_run(first, count, [&](Index start, Index length) HWY_ATTR {
    const Index before = std::clamp<Index>(-start, 0, length),
                end = std::clamp(input.width - start, before, length);
    pad(before);
    Sum* to = words;
    for (Index place = start + before; place < start + end; ++place, to += tile_width) {
      for (Index c = 0; c < (width == tile_width ? 1 : columns); c += width) {
        hn::Vec<StackTag<Lines>> codes[Lines];
#pragma GCC unroll 4
        for (Index i = 0; i < Lines; ++i) {
          const Element* from = starts[i] + place * strides[i] + c;
          if constexpr (FromFloats)
            codes[i] = hn::ResizeBitCast(
                d, codes_of_floats(from, factors + c, HWY_MIN(columns - c, width), zero));
          else
            codes[i] = hn::Xor(load_bytes(d, from, columns - c), flip);
        }
        store_stacked<Lines>(codes, to + c);
      }
    }
    words = to;
    pad(length - end);
  });
}

/// The sums of `strip_unit` pixels, whose first row of words is `x`.
template <Form F>
void weigh_taps(const Panel& panel, const Strip& strip, const Sum* x, const Sum* weights,
                Index stacks, Sum* out) {
  const Index stride = strip.across.stride() * tile_width, taps = strip.across.axis.size;
  const Index dilation = strip.across.dilation() * tile_width, span = strip.span * tile_width;
  for (Index c = 0; c < panel.columns; c += lanes) {
    Integers sums[strip_unit];
#pragma GCC unroll 7
    for (Integers& sum : sums) sum = hn::Load(IntegerTag{}, panel.start + c);
    const Sum* own = weights + c;
    for (Index stack = 0; stack < stacks; ++stack) {
      const Sum* from = x + stack * span + c;
      for (Index tap = 0; tap < taps; ++tap, from += dilation, own += tile_width) {
        const Pairs weight = pairs_at(own);
#pragma GCC unroll 7
        for (Index r = 0; r < strip_unit; ++r)
          sums[r] = add_products<F>(sums[r], pairs_at(from + r * stride), weight);
      }
    }
#pragma GCC unroll 7
    for (Index r = 0; r < strip_unit; ++r)
      hn::Store(sums[r], IntegerTag{}, out + r * tile_width + c);
  }
}

template <Form F>
void convolve_pixels(const ByteProduct& p, Index begin, Index end, Index column, Sum* words) {
  constexpr int lines = F == Form::fours ? 4 : 2;
  const Parts parts{p.packing};
  const Panel panel{p, parts, column / tile_width};
  const Strip strip{p.windows};
  const Index width = p.windows.output.width, stacks = units_in(p.packing.lines, lines);
  const Sum* weights = static_cast<const Sum*>(p.weights) + column * parts.steps;
  const auto stack_of = p.takes_floats ? stack_taps<lines, true> : stack_taps<lines, false>;
  alignas(64) Sum sums[(4 * strip_unit + 3) * tile_width];
  Index rows[4 * strip_unit];
  const Index height = p.windows.output.height;
  for (Index first = begin % width, line = begin / width % height, image = begin / width / height;
       begin < end;) {
    const Index count = std::min({strip.length, width - first, end - begin});
    for (Index stack = 0; stack < stacks; ++stack)
      stack_of(panel, strip, image, line, stack * lines, first, count,
               words + stack * strip.span * tile_width);
    for (Index i = 0; i < count; ++i) rows[i] = begin++;
    for (Index i = 0; i < count; i += strip_unit)
      weigh_taps<F>(panel, strip, words + i * strip.across.stride() * tile_width, weights, stacks,
                    sums + i * tile_width);
    panel.write(panel, sums, rows, count);
    first += count;
    if (first == width) first = 0, ++line;
    if (line == height) line = 0, ++image;
  }
}
}  // namespace

Index depthwise_byte_scratch(const ByteProduct& p) {
  return whole(units_in(p.packing.lines, 2) * Strip{p.windows}.span * tile_width * 4, 64);
}

void convolve_bytes_depthwise(const ByteProduct& p, std::byte* scratch) {
  const Image& out = p.windows.output;
  const bool in_fours = Parts{p.packing}.form_of(static_cast<const Sum*>(p.weights)) == Form::fours;
  auto convolve = convolve_pixels<Form::pairs>;
  if (in_fours) convolve = convolve_pixels<if_compiled(Form::fours)>;
  // The panels of a few lines share the cache lines of their input.
  const Index few = HWY_MAX(32768 / (out.width * out.channels), 4) * out.width;
  core::parallel_for(
      out.batch * out.height * out.width, out.channels * (p.packing.depth() + 8) / 16,
      [&](Index begin, Index end, int thread) {
        auto* words = reinterpret_cast<Sum*>(scratch + thread * depthwise_byte_scratch(p));
        for (; begin < end; begin += few) {
          const Index stop = HWY_MIN(begin + few, end);
          for (Index column = 0; column < out.channels; column += tile_width)
            convolve(p, begin, stop, column, words);
          if (!p.epilogue.is_plain())
            p.epilogue.rows(begin * out.channels, stop - begin, out.channels, out.channels);
        }
      });
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
