// Copies that transpose, interleave or pick out elements of four bytes. A row that does not end
// with a vector gets one more, which overlaps the one before it.
#include "devices/cpu/native/simd/targets.hpp"
//
#include "devices/cpu/native/simd/copies.hpp"
#include "devices/cpu/native/simd/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/native/simd/copies.cpp"
#include <hwy/foreach_target.h>
//
#include "devices/cpu/native/simd/square-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace onednnl::native::simd::HWY_NAMESPACE {
namespace {
/// Calls `visit` with the start of each vector of a row that has one at least.
template <class Visit>
HWY_INLINE void each_vector(Index length, const Visit& visit) {
  for (Index i = 0; i < length; i += lanes) visit(HWY_MIN(i, length - lanes));
}

/// The first or the last of each `Step` elements.
template <Index Step, bool Last>
HWY_INLINE Vec load_one_in(const float* x) {
  Vec parts[Step];
  if constexpr (Step == 1) parts[0] = hn::LoadU(tag, x);
  if constexpr (Step == 2) hn::LoadInterleaved2(tag, x, parts[0], parts[1]);
  if constexpr (Step == 3) hn::LoadInterleaved3(tag, x, parts[0], parts[1], parts[2]);
  if constexpr (Step == 4) hn::LoadInterleaved4(tag, x, parts[0], parts[1], parts[2], parts[3]);
  return parts[Last ? Step - 1 : 0];
}

/// Rows are longer than a vector, so that none need be read beyond its ends.
template <Index Step>
void pick_out(const WordCopy c, const float* from, float* to) {
  const Index last = c.columns - lanes;
  for (Index r = 0; r < c.rows; ++r, from += c.row_stride, to += c.to_stride) {
    for (Index i = 0; i < last; i += lanes)
      hn::StoreU(load_one_in<Step, false>(from + i * Step), tag, to + i);
    hn::StoreU(load_one_in<Step, true>(from + last * Step - (Step - 1)), tag, to + last);
  }
}

template <Index Columns>
void interleave(const WordCopy c, const float* from, float* to) {
  each_vector(c.rows, [&](Index r) HWY_ATTR {
    const auto column = [&](Index i)
                            HWY_ATTR { return hn::LoadU(tag, from + i * c.column_stride + r); };
    float* out = to + r * Columns;
    if constexpr (Columns == 2) hn::StoreInterleaved2(column(0), column(1), tag, out);
    if constexpr (Columns == 3) hn::StoreInterleaved3(column(0), column(1), column(2), tag, out);
    if constexpr (Columns == 4)
      hn::StoreInterleaved4(column(0), column(1), column(2), column(3), tag, out);
  });
}

void transpose_squares(const WordCopy c, const float* from, float* to) {
  each_vector(c.rows, [&](Index r) HWY_ATTR {
    each_vector(c.columns, [&](Index column) HWY_ATTR {
      Vec square[lanes];
#pragma GCC unroll 16
      for (Index i = 0; i < lanes; ++i)
        square[i] = hn::LoadU(tag, from + (column + i) * c.column_stride + r);
      store_transposed(square, to + r * c.to_stride + column, c.to_stride);
    });
  });
}
}  // namespace

bool copy_words(const WordCopy& c) {
  using Loop = void (*)(WordCopy, const float*, float*);
  static constexpr Loop pickers[] = {pick_out<1>, pick_out<2>, pick_out<3>, pick_out<4>},
                        weavers[] = {interleave<2>, interleave<3>, interleave<4>};
  const bool transposes = c.row_stride == 1;
  Loop loop = nullptr;
  if (c.column_stride <= 4 && c.columns > lanes)
    loop = c.column_stride > 1 || c.columns <= 512 ? pickers[c.column_stride - 1] : nullptr;
  else if (transposes && c.rows >= lanes && c.columns >= lanes)
    loop = transpose_squares;
  else if (transposes && c.rows >= lanes && c.columns == c.to_stride && c.columns <= 4 &&
           c.columns > 1)
    loop = weavers[c.columns - 2];
  if (loop)
    loop(c, static_cast<const float*>(c.from), static_cast<float*>(c.to));
  else if (transposes)
    transpose(c.from, c.column_stride, c.to, c.to_stride, c.columns, c.rows);
  return loop || transposes;
}
}  // namespace onednnl::native::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onednnl::native::simd {
HWY_EXPORT(copy_words);

bool copy_words(const WordCopy& copy) { return HWY_DYNAMIC_DISPATCH(copy_words)(copy); }
}  // namespace onednnl::native::simd
#endif
