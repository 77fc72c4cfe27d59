// Convolutions whose groups are at most a vector wide, so that each vector has inputs of its own.
#include "devices/cpu/native/simd/targets.hpp"
//
#include <cstring>

#include "base/parallel.hpp"
#include "devices/cpu/native/simd/convolution.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/depthwise.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// The first channel of a vector. The last overlaps the one before it, if there is one.
constexpr Index start_of(Index vector, Index channels) {
  return HWY_MAX(HWY_MIN(vector, channels - lanes), 0);
}

/// Some pixels of one line of the output.
struct Segment {
  const float* x;   ///< The first line of the image under its windows.
  Index first_tap;  ///< Of that line.
  Index lines, begin, end;
  float* out;
  const float* addend;  ///< May be null.
};

/// So many sums leave room for the weights of a line of a window in sixteen registers.
constexpr Index strip = 7;

/// For groups of one channel, and any window. A strip of pixels shares the weights of the taps that
/// all of them have in the image. The last pixel stands in for any that it lacks.
void convolve_any_window(const Sweep& s, const Convolution& given, const Segment& segment) {
  const Convolution run = given;
  const Segment to = segment;
  const Sweep::Axis across = s.axes[2];
  const Index channels = s.groups, step = s.in_stride, depth = s.depth();
  const Index down_step = s.axes[1].dilation * across.inputs * step,
              tap_step = across.dilation * step;
  for (Index pixel = to.begin; pixel < to.end; pixel += strip) {
    const Index count = HWY_MIN(strip, to.end - pixel);
    Sweep::Axis::Taps own[strip], shared{0, across.size};
    Index corners[strip];
    bool are_alike = true;
    for (Index p = 0; p < strip; ++p) {
      const Index at = pixel + HWY_MIN(p, count - 1);
      corners[p] = (at * across.stride - across.before) * step;
      own[p] = across.taps_of(at);
      shared = {HWY_MAX(shared.first, own[p].first), HWY_MIN(shared.end, own[p].end)};
      are_alike &= own[p] == own[0];
    }
    if (shared.first >= shared.end) shared = {0, 0};
    const auto sum_vector = [&](Index vector, Index left) HWY_ATTR {
      const Index c = start_of(vector, channels);
      const float *x = to.x + c, *taps = run.filters + vector * depth + to.first_tap * lanes;
      Vec sums[strip];
#pragma GCC unroll 7
      for (Vec& sum : sums) sum = run.bias ? load(run.bias + c, left) : splat(0);
      for (Index i = 0; i < to.lines; ++i) {
        for (Index j = shared.first, at = i * down_step + j * tap_step; j < shared.end;
             ++j, at += tap_step) {
          const Vec weight = hn::Load(tag, taps + (i * across.size + j) * lanes);
#pragma GCC unroll 7
          for (Index p = 0; p < strip; ++p)
            sums[p] = hn::MulAdd(load(x + (at + corners[p]), left), weight, sums[p]);
        }
      }
      alignas(64) float held[strip][lanes];
#pragma GCC unroll 7
      for (Index p = 0; p < strip; ++p) hn::Store(sums[p], tag, held[p]);
      for (Index p = 0; p < count; ++p) {
        Vec sum = hn::Load(tag, held[p]);
        const auto add_taps = [&](Index first, Index end) HWY_ATTR {
          for (Index j = first; j < end; ++j)
            for (Index i = 0; i < to.lines; ++i)
              sum = hn::MulAdd(load(x + (corners[p] + i * down_step + j * tap_step), left),
                               hn::Load(tag, taps + (i * across.size + j) * lanes), sum);
        };
        if (!are_alike) {
          add_taps(own[p].first, shared.first);
          add_taps(HWY_MAX(own[p].first, shared.end), own[p].end);
        }
        if (to.addend)
          sum = sum + load(to.addend + (pixel + p) * run.epilogue.addend_stride + c, left);
        store(run.epilogue.relu ? relu(sum) : sum, to.out + (pixel + p) * s.out_stride + c, left);
      }
    };
    if (channels < lanes) sum_vector(0, channels);
    for (Index vector = 0; channels >= lanes && vector < channels; vector += lanes)
      sum_vector(vector, lanes);
  }
}

/// Gives each lane one channel of its group, which is at most half a vector wide.
class GroupShuffle {
 public:
  HWY_INLINE GroupShuffle(Index width, Index channel)
      : from_(hn::And(hn::Iota(words, 0), hn::Set(words, -static_cast<int>(width))) +
              hn::Set(words, static_cast<int>(channel))) {
    // Within 16 bytes, which is quicker, a shuffle numbers bytes.
    if constexpr (lanes <= 8)
      from_ = hn::MulAdd(hn::And(from_, hn::Set(words, 3)), hn::Set(words, 0x04040404),
                         hn::Set(words, 0x03020100));
  }
  HWY_INLINE Vec operator()(Vec x) const {
    if constexpr (lanes <= 8)
      return hn::BitCast(tag, hn::TableLookupBytes(hn::BitCast(words, x), from_));
    else
      return hn::TableLookupLanes(x, hn::IndicesFromVec(tag, from_));
  }

 private:
  static constexpr hn::RebindToSigned<Tag> words{};
  hn::Vec<hn::RebindToSigned<Tag>> from_;
};

/// How many channels a group has.
enum class Group { channel, part_of_vector, vector };

/// In strips of pixels, which load each input once. The last strip overlaps the one before it.
template <Index Size, Index Stride, Group Width = Group::channel>
void convolve_strips(const Sweep& s, const Convolution& given, const Segment& segment) {
  const Convolution run = given;
  const Segment to = segment;
  const Index group = Width == Group::channel ? 1 : s.channels, channels = s.groups * group;
  const Index step = s.in_stride, width = s.axes[2].inputs, before = s.axes[2].before;
  const Index down_step = s.axes[1].dilation * width * step, out_stride = s.out_stride,
              depth = s.depth();
  for (Index next = to.begin; next < to.end; next += strip) {
    const Index pixel = HWY_MIN(next, to.end - strip), start = pixel * Stride - before;
    const Index first = -start, end = width - start;
    for (Index vector = 0; vector < channels; vector += lanes) {
      const Index c = start_of(vector, channels);
      Vec sums[strip], weights[Size];
      float* out = to.out + pixel * out_stride + c;
#pragma GCC unroll 7
      for (Index p = 0; p < strip; ++p) claim(out + p * out_stride + 32);
#pragma GCC unroll 7
      for (Vec& sum : sums) sum = run.bias ? hn::LoadU(tag, run.bias + c) : splat(0);
      const float* taps = run.filters + vector * depth + to.first_tap * group * lanes;
      for (Index i = 0, corner = start * step + c; i < to.lines;
           ++i, corner += down_step, taps += Size * group * lanes) {
        // A group works on each input for long, and so has few loads in flight.
        for (Index j = 0; Width != Group::channel && j < (strip - 1) * Stride + Size; ++j)
          __builtin_prefetch(to.x + corner + j * step +
                             (c + 16 < channels ? 16 : strip * Stride * step - c));
        for (Index channel = 0; channel < group; ++channel) {
          const GroupShuffle shuffle{group, channel};
#pragma GCC unroll 7
          for (Index j = 0; j < Size; ++j)
            weights[j] = hn::Load(tag, taps + (j * group + channel) * lanes);
          Index at = corner;
#pragma GCC unroll 20
          for (Index column = 0; column < (strip - 1) * Stride + Size; ++column, at += step) {
            // The first `Size` and the last `Size` columns alone can lie in the padding.
            if ((column < Size && column < first) ||
                (column >= (strip - 1) * Stride && column >= end))
              continue;
            Vec value =
                Width == Group::vector ? splat(to.x[at + channel]) : hn::LoadU(tag, to.x + at);
            if constexpr (Width == Group::part_of_vector) value = shuffle(value);
#pragma GCC unroll 7
            for (Index p = 0; p < strip; ++p)
              if (const Index j = column - p * Stride; j >= 0 && j < Size)
                sums[p] = hn::MulAdd(value, weights[j], sums[p]);
          }
        }
      }
      if (to.addend) {
        const float* addend = to.addend + pixel * run.epilogue.addend_stride + c;
#pragma GCC unroll 7
        for (Index p = 0; p < strip; ++p)
          sums[p] = sums[p] + hn::LoadU(tag, addend + p * run.epilogue.addend_stride);
      }
      if (run.epilogue.relu) {
#pragma GCC unroll 7
        for (Vec& sum : sums) sum = relu(sum);
      }
#pragma GCC unroll 7
      for (Index p = 0; p < strip; ++p) hn::StoreU(sums[p], tag, out + p * out_stride);
    }
  }
}

using SegmentLoop = void (*)(const Sweep&, const Convolution&, const Segment&);

/// Null if there is none.
SegmentLoop strip_loop(const Sweep& s) {
  const auto [inputs, outputs, size, stride, dilation, before] = s.axes[2];
  if (dilation > 1 || outputs < strip || s.groups * s.channels < lanes || before >= size ||
      (outputs - 1) * stride - before >= inputs || stride > 2)
    return nullptr;
  using enum Group;
  if (s.channels > 1 && size != 3) return nullptr;
  if (s.channels == lanes)
    return stride == 1 ? convolve_strips<3, 1, vector> : convolve_strips<3, 2, vector>;
  if (s.channels > 1)
    return stride == 1 ? convolve_strips<3, 1, part_of_vector>
                       : convolve_strips<3, 2, part_of_vector>;
  if (size == 3) return stride == 1 ? convolve_strips<3, 1> : convolve_strips<3, 2>;
  if (size == 5) return stride == 1 ? convolve_strips<5, 1> : convolve_strips<5, 2>;
  return size == 7 && stride == 1 ? convolve_strips<7, 1> : nullptr;
}
}  // namespace

bool runs_by_lanes(const Sweep& s) {
  if (s.groups == 1 || s.channels != s.filters || s.axes[0] != Sweep::Axis{}) return false;
  return s.channels == 1 || (lanes % s.channels == 0 && strip_loop(s));
}

void pack_by_lanes(const Sweep& s, const FilterSource& source, float* packed) {
  const Index filters = s.groups * s.filters, taps = s.taps(), depth = s.depth();
  for (Index vector = 0; vector < filters; vector += lanes) {
    for (Index k = 0; k < depth; ++k) {
      for (Index lane = 0, f = start_of(vector, filters); lane < lanes; ++lane, ++f, ++packed) {
        *packed = 0;
        if (f >= filters) continue;
        std::memcpy(packed,
                    static_cast<const char*>(source.weights) +
                        (f * depth + k % s.channels * taps + k / s.channels) * 4,
                    4);
        if (source.scale) *packed *= source.scale[f];
      }
    }
  }
}

void convolve_by_lanes(const Sweep& s, const Convolution& run) {
  const Sweep::Axis down = s.axes[1], across = s.axes[2];
  const SegmentLoop in_strips = strip_loop(s), loop = in_strips ? in_strips : convolve_any_window;
  const Epilogue& epilogue = run.epilogue;
  // A long line is cut, so that its epilogue finds it in the cache, and threads can share it.
  const Index channels = s.groups * s.channels, length = strip * HWY_MAX(512 / channels, 1);
  const Index cuts = HWY_MAX(across.outputs / length, 1);
  const Index cost = across.outputs / cuts * channels * (s.depth() + 8) / 4;
  const auto segments = [&](Index begin, Index end, int) {
    for (Index i = begin; i < end; ++i) {
      const Index line = i / cuts, cut = i % cuts, y = line % down.outputs,
                  first = line * across.outputs;
      const auto taps = down.taps_of(y);
      const Index top =
          taps.end == 0 ? 0 : y * down.stride - down.before + taps.first * down.dilation;
      const Segment segment{
          run.x + (line / down.outputs * down.inputs + top) * across.inputs * s.in_stride,
          taps.first * across.size,
          taps.end - taps.first,
          cut * length,
          cut + 1 < cuts ? (cut + 1) * length : across.outputs,
          run.out + first * s.out_stride,
          epilogue.addend ? epilogue.addend + first * epilogue.addend_stride : nullptr};
      loop(s, run, segment);
      if (!epilogue.is_plain())
        epilogue.rows((first + segment.begin) * channels, segment.end - segment.begin, channels,
                      channels);
    }
  };
  core::parallel_for(s.batch * down.outputs * cuts, cost, segments, 16384 / (cost + 1) + 1);
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(runs_by_lanes);
HWY_EXPORT(pack_by_lanes);
HWY_EXPORT(convolve_by_lanes);

bool runs_by_lanes(const Sweep& sweep) { return HWY_DYNAMIC_DISPATCH(runs_by_lanes)(sweep); }

void pack_by_lanes(const Sweep& sweep, const FilterSource& source, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_by_lanes)(sweep, source, packed);
}

void convolve_by_lanes(const Sweep& sweep, const Convolution& run) {
  HWY_DYNAMIC_DISPATCH(convolve_by_lanes)(sweep, run);
}
}  // namespace onednnl::native::simd
#endif
