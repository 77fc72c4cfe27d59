// Elementwise loops and conversions for every dtype. A tile holds integers as s64 lanes, f64 as
// itself, and other floats and booleans as f32 lanes.
module;
#include <atomic>
#include <bit>

#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/kernels.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
using simd::Stream;

/// An inexact result gets an odd last bit, so that rounding it again is as good as rounding once.
float rounded_to_odd(double wide) {
  const auto nearest = static_cast<float>(wide);
  if (nearest == wide || !std::isfinite(nearest)) return nearest;
  const std::uint32_t away = std::abs(nearest) > std::abs(wide) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - away) | 1U);
}

template <class From, class To>
bool convert(const Stream* in, void* out, int count, double /*alpha*/, double /*beta*/) {
  using Limits = std::numeric_limits<To>;
  for (Extent i = 0; i < count; ++i) {
    const From x = in[0].at<From>(i);
    if constexpr (std::is_same_v<To, bool>) {
      static_cast<float*>(out)[i] = x != 0;
    } else if constexpr (std::is_floating_point_v<To>) {
      static_cast<To*>(out)[i] = static_cast<To>(x);
    } else if constexpr (!std::is_integral_v<To>) {
      static_cast<float*>(out)[i] =
          To(std::is_same_v<From, float> ? static_cast<float>(x)
                                         : rounded_to_odd(static_cast<double>(x)));
    } else if constexpr (std::is_integral_v<From>) {
      static_cast<s64*>(out)[i] = s64{static_cast<To>(x)};
    } else {
      static_cast<s64*>(out)[i] = std::isnan(x)                           ? 0
                                  : x >= static_cast<From>(Limits::max()) ? s64{Limits::max()}
                                  : x <= static_cast<From>(Limits::min()) ? s64{Limits::min()}
                                                                          : static_cast<s64>(x);
    }
  }
  return true;
}

template <class In, class Out>
void apply_formula(const Op& op, const Stream* in, void* out, int count) {
  const ops::Elementwise& def = ops::Elementwise::of(op);
  const Stream x = in[0], y = in[def.arity - 1];
  for (Extent i = 0; i < count; ++i)
    static_cast<Out*>(out)[i] = static_cast<Out>(def.formula({x.at<In>(i), y.at<In>(i), op}));
}
}  // namespace

simd::Loop float_loop(const core::OpDef& def) {
  // A search by name would add a tenth to a small eager op, so what it finds is kept by address.
  struct Entry {
    std::atomic<const core::OpDef*> def;
    std::atomic<simd::Loop> loop;
  };
  static constinit std::array<Entry, 512> found{};
  Entry& entry = found[reinterpret_cast<std::uintptr_t>(&def) / 64 % found.size()];
  const core::OpDef* owner = entry.def;
  if (const simd::Loop loop = entry.loop; loop && owner == &def) return loop;
  const simd::Loop loop = simd::float_loop(def.name);
  if (!owner && entry.def.compare_exchange_strong(owner, &def)) entry.loop = loop;
  return loop;
}

ElementLoop::ElementLoop(const Op& op, DType dtype)
    : alpha_(op.coefficients()[0]), beta_(op.coefficients()[1]), is_f64_(dtype == DType::f64) {
  if (core::is_integer(dtype)) {
    loop_ = simd::integer_loop(op->name);
    core::check(loop_ != nullptr, Errc::unimplemented, "no kernel runs {} on {}", op->name, dtype);
  } else if (!is_f64_) {
    loop_ = float_loop(op.def());
  }
  if (!loop_) formula_ = std::make_shared<const Op>(op);
}

bool ElementLoop::by_formula(const Stream* operands, void* out, int count) const {
  const auto run = !is_f64_                                   ? apply_formula<f32, f32>
                   : ops::Elementwise::of(*formula_).compares ? apply_formula<f64, f32>
                                                              : apply_formula<f64, f64>;
  run(*formula_, operands, out, count);
  return true;
}

simd::Loop cast_loop(DType from, DType to) {
  if (to == DType::f32 && lane_size(from) == 4) return simd::float_loop("copy");
  if (to == DType::f16 && !core::is_integer(from) && from != DType::f64)
    if (const simd::Loop loop = simd::f16_rounding_loop()) return loop;
  return core::with_type(to, [&]<class To>(To) -> simd::Loop {
    return core::is_integer(from) ? convert<s64, To>
           : from == DType::f64   ? convert<f64, To>
                                  : convert<f32, To>;
  });
}

float largest_magnitude(DType dtype, const void* elements, Dims shape, Dims strides) {
  if (shape.contains(0)) return 0;
  collapse(shape, core::memory_order(shape, strides), {&strides, 1});
  // Contiguous runs, of which a long one is cut into pieces for the threads.
  const Extent run = strides[-1] == 1 ? std::exchange(shape[-1], 1) : 1;
  const Extent piece = std::min<Extent>(run, 2048), pieces = core::ceil_div(run, piece);
  const Extent size = core::size_of(dtype);
  // The bits of magnitudes are in their order, with NaN above all.
  std::atomic<std::uint32_t> top = 0;
  core::parallel_for(shape.product() * pieces, piece, [&](Extent begin, Extent end, int) {
    std::uint32_t share = 0;
    for (Extent at = begin; at < end;) {
      const Extent first = at % pieces, count = std::min(pieces - first, end - at);
      const Extent offset = offset_of(at / pieces, shape, strides) + first * piece;
      share = std::max(share, std::bit_cast<std::uint32_t>(simd::largest_magnitude(
                                  static_cast<const std::byte*>(elements) + offset * size,
                                  std::min(count * piece, run - first * piece), size)));
      at += count;
    }
    for (std::uint32_t seen = top; seen < share && !top.compare_exchange_weak(seen, share);) {
    }
  });
  if (dtype != DType::f16) return std::bit_cast<float>(top.load());
  return static_cast<float>(std::bit_cast<f16>(static_cast<std::uint16_t>(top >> 16)));
}

bool all_finite(DType dtype, const void* elements, Extent count) {
  return core::with_type(dtype, [&]<class T>(T) {
    const auto* first = static_cast<const T*>(elements);
    return std::all_of(first, first + count,
                       [](T x) { return std::isfinite(static_cast<double>(x)); });
  });
}
}  // namespace onednnl::native
