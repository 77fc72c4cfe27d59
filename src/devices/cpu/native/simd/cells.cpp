// The gates of recurrent layers.
#include "devices/cpu/native/simd/targets.hpp"
//
#include "devices/cpu/native/simd/cells.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/cells.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
HWY_INLINE Vec squashed(Vec x) { return nan_or(x, hn::Tanh(tag, x)); }
}  // namespace

void step_cells(const CellStep& s) {
  const Index gates = gates_of(s.gating);
  for (Index unit = s.first; unit < s.last; unit += lanes) {
    const Index left = s.last - unit, within = unit % packed_columns;
    const float* products = s.from_h + (unit - within - s.first) * gates + within;
    const auto own = [&](const float* row) HWY_ATTR { return load(row + unit, left); };
    const auto from_x = [&](Index gate) HWY_ATTR { return own(s.from_x + gate * s.hidden); };
    const auto from_h = [&](Index gate)
                            HWY_ATTR { return load(products + gate * packed_columns, left); };
    const auto both = [&](Index gate) HWY_ATTR { return from_x(gate) + from_h(gate); };
    Vec out;
    if (s.gating == Gating::lstm) {
      const Vec c = hn::MulAdd(sigmoid(both(1)), own(s.c), sigmoid(both(0)) * squashed(both(2)));
      store(c, s.c + unit, left);
      out = sigmoid(both(3)) * squashed(c);
    } else if (s.gating == Gating::tanh) {
      out = squashed(both(0));
    } else if (s.gating == Gating::reset) {
      store(both(0), s.from_x + unit, left);
      out = sigmoid(both(1)) * own(s.h);
    } else {
      const bool is_whole = s.gating == Gating::gru;
      const Vec keep = sigmoid(is_whole ? both(0) : from_x(0)) * splat(1 - s.attention);
      const Vec recalled =
          is_whole ? sigmoid(both(1)) * (from_h(2) + own(s.inner_bias)) : from_h(0);
      out = hn::MulAdd(keep, own(s.h), (splat(1) - keep) * squashed(from_x(2) + recalled));
    }
    store(out, s.out + unit, left);
  }
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(step_cells);

void step_cells(const CellStep& step) { HWY_DYNAMIC_DISPATCH(step_cells)(step); }
}  // namespace onednnl::native::simd
#endif
