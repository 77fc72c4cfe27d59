// Transposition of 32-bit elements, in blocks of four by four, which every vector unit has.
#pragma once
#include <cstdint>
#include <cstring>

namespace onednnl::native::simd {
/// Element (r, c) of `from` becomes element (c, r) of `to`.
inline void transpose(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
                      std::int64_t rows, std::int64_t columns) {
  using Four = std::uint32_t __attribute__((vector_size(16)));
  const auto in = [&](std::int64_t r, std::int64_t c) {
    return static_cast<const char*>(from) + (r * from_stride + c) * 4;
  };
  const auto out = [&](std::int64_t r, std::int64_t c) {
    return static_cast<char*>(to) + (c * to_stride + r) * 4;
  };
  const auto put = [&](std::int64_t r, std::int64_t c, Four four) {
    std::memcpy(out(r, c), &four, sizeof four);
  };
  const std::int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (std::int64_t c = 0; c < whole_columns; c += 4) {
    for (std::int64_t r = 0; r < whole_rows; r += 4) {
      Four x[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) std::memcpy(&x[i], in(r + i, c), sizeof(Four));
      const Four a = __builtin_shufflevector(x[0], x[1], 0, 4, 1, 5),
                 b = __builtin_shufflevector(x[2], x[3], 0, 4, 1, 5),
                 d = __builtin_shufflevector(x[0], x[1], 2, 6, 3, 7),
                 e = __builtin_shufflevector(x[2], x[3], 2, 6, 3, 7);
      put(r, c, __builtin_shufflevector(a, b, 0, 1, 4, 5));
      put(r, c + 1, __builtin_shufflevector(a, b, 2, 3, 6, 7));
      put(r, c + 2, __builtin_shufflevector(d, e, 0, 1, 4, 5));
      put(r, c + 3, __builtin_shufflevector(d, e, 2, 3, 6, 7));
    }
  }
  for (std::int64_t r = whole_columns == columns ? whole_rows : 0; r < rows; ++r)
    for (std::int64_t c = r < whole_rows ? whole_columns : 0; c < columns; ++c)
      std::memcpy(out(r, c), in(r, c), 4);
}
}  // namespace onednnl::native::simd
