// Copies of elements of four bytes between two layouts.
#pragma once
#include "devices/cpu/native/simd/kernels.hpp"

namespace onednnl::native::simd {
/// A matrix, whose rows are contiguous in the target. Strides count elements.
struct WordCopy {
  const void* from;
  Index row_stride, column_stride;
  void* to;
  Index to_stride;
  Index rows, columns;
};
/// False, with nothing done, if vectors are of no use. That is never so with a `row_stride` of 1.
bool copy_words(const WordCopy& copy);
}  // namespace onednnl::native::simd
