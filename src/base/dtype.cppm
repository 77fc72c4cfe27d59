// Element types, as C++ types and as run-time tags.
module;
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
export module onednnl.core:dtype;

export namespace onednnl {
using f32 = float;         ///< The dtype of models, unless they say otherwise.
using f64 = double;        ///< For what f32 cannot hold. Its kernels are plain, not fast.
using s8 = std::int8_t;    ///< For quantized values.
using u8 = std::uint8_t;   ///< For quantized values and pixels.
using s32 = std::int32_t;  ///< For indices and integer sums.
using s64 = std::int64_t;  ///< The dtype of the indices and counts that ops return.
using boolean = bool;      ///< What comparisons give. It takes one byte.

/// A bfloat16 number: the range of `float` with 8 bits of precision. Rounds to nearest even.
struct bf16 {
  std::uint16_t bits = 0;

  constexpr bf16() = default;
  constexpr explicit bf16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool nan = (word & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = nan ? word | 0x400000U : word + 0x7fffU + ((word >> 16) & 1U);
    bits = static_cast<std::uint16_t>(rounded >> 16);
  }
  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// An IEEE 754 half-precision number. Rounds to nearest even.
struct f16 {
  std::uint16_t bits = 0;

  constexpr f16() = default;
  constexpr explicit f16(float value)
      : bits(std::bit_cast<std::uint16_t>(static_cast<_Float16>(value))) {}
  constexpr operator float() const { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
};
}  // namespace onednnl

export namespace onednnl::core {
enum class DType : std::uint8_t { f32, bf16, f16, f64, s8, u8, s32, s64, boolean };

/// Calls `use` with a zero of the C++ type that `dtype` stands for.
template <class Use>
constexpr decltype(auto) with_type(DType dtype, Use&& use) {
  switch (dtype) {  // clang-format off
    case DType::f32: return use(f32{});
    case DType::bf16: return use(bf16{});
    case DType::f16: return use(f16{});
    case DType::f64: return use(f64{});
    case DType::s8: return use(s8{});
    case DType::u8: return use(u8{});
    case DType::s32: return use(s32{});
    case DType::s64: return use(s64{});
    default: return use(boolean{});
  }  // clang-format on
}

template <class T>
inline constexpr DType dtype_of = std::is_same_v<T, f32>    ? DType::f32
                                  : std::is_same_v<T, bf16> ? DType::bf16
                                  : std::is_same_v<T, f16>  ? DType::f16
                                  : std::is_same_v<T, f64>  ? DType::f64
                                  : std::is_same_v<T, s8>   ? DType::s8
                                  : std::is_same_v<T, u8>   ? DType::u8
                                  : std::is_same_v<T, s32>  ? DType::s32
                                  : std::is_same_v<T, s64>  ? DType::s64
                                                            : DType::boolean;

constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {  // clang-format off
    case DType::f64: case DType::s64: return 8;
    case DType::f32: case DType::s32: return 4;
    case DType::bf16: case DType::f16: return 2;
    default: return 1;
  }  // clang-format on
}

constexpr const char* name_of(DType dtype) {
  switch (dtype) {  // clang-format off
    case DType::f32: return "f32";
    case DType::bf16: return "bf16";
    case DType::f16: return "f16";
    case DType::f64: return "f64";
    case DType::s8: return "s8";
    case DType::u8: return "u8";
    case DType::s32: return "s32";
    case DType::s64: return "s64";
    default: return "boolean";
  }  // clang-format on
}

template <class Enum, class... Choices>
constexpr bool is_one_of(Enum value, Choices... choices) {
  return ((value == choices) || ...);
}

constexpr bool is_floating(DType dtype) {
  return is_one_of(dtype, DType::f32, DType::bf16, DType::f16, DType::f64);
}
constexpr bool is_integer(DType dtype) { return !is_floating(dtype) && dtype != DType::boolean; }
/// The type in which a floating dtype is computed and summed.
constexpr DType working_type(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }
}  // namespace onednnl::core
