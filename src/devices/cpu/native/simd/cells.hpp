// What recurrent layers do between their products.
#pragma once
#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
/// A GRU that resets its state before the product takes two: `reset`, and then `recall`.
enum class Gating { lstm, gru, tanh, reset, recall };

/// The gates that take a product of the state.
constexpr Index gates_of(Gating gating) {
  return gating == Gating::lstm ? 4 : gating == Gating::gru ? 3 : gating == Gating::reset ? 2 : 1;
}

/// One step of one sequence, for its units from `first` to `last`.
struct CellStep {
  Gating gating;
  Index hidden, first, last;
  float* from_x;  ///< [gates, hidden], with the bias. `reset` leaves its first gate there.
  /// [blocks, gates, `packed_columns`], from the block of unit `first` on.
  const float* from_h;
  const float* h;
  float* out;  ///< The new h, or after `reset` the part of the old that is recalled.
  float* c;
  const float* inner_bias;  ///< The part of a `gru`'s that its reset gate multiplies.
  float attention;          ///< 0 but in an AUGRU.
};
void step_cells(const CellStep& step);
}  // namespace onednnl::native::simd
