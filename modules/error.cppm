// Errors as values.
module;
#include <format>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <version>
#ifdef __cpp_lib_expected
#include <expected>
#else
#include <tl/expected.hpp>
#endif
export module onednnl:error;
import onednnl.core;

export namespace onednnl {
using onednnl::Errc;
using onednnl::Error;
using onednnl::make_error_code;

#ifdef __cpp_lib_expected
/// A value or an `Error`: `std::expected`, or `tl::expected` at C++20.
template <class T>
using Result = std::expected<T, Error>;
/// Makes a failed `Result`: `return Failure{error};`.
using Failure = std::unexpected<Error>;
#else
template <class T>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;
#endif
}  // namespace onednnl

#ifndef __cpp_lib_expected
// Without these, comparison and the monadic members fail to instantiate in an importer.
export namespace tl {
using tl::operator==;
using tl::operator!=;
}  // namespace tl
export namespace tl::detail {
using detail::and_then_impl;
using detail::expected_map_impl;
using detail::map_error_impl;
using detail::or_else_impl;
}  // namespace tl::detail
#endif

namespace onednnl {
using Where = core::Where;
}

namespace onednnl::detail {
template <class T>
inline constexpr bool is_result = false;
template <class T>
inline constexpr bool is_result<Result<T>> = true;

// `Result` differs between the standards, and no function's symbol shows that. With this one, an
// importer at the other standard than the interface's fails to link, and the message says why.
#ifdef __cpp_lib_expected
void needs_onednnl_built_as_cxx23() {}
inline void check_standard() { needs_onednnl_built_as_cxx23(); }
#else
void needs_onednnl_built_as_cxx20() {}
inline void check_standard() { needs_onednnl_built_as_cxx20(); }
#endif

/// The boundary of every function that returns a `Result`: what `work` returns or throws.
template <class Work, class T = std::invoke_result_t<const Work&>>
Result<T> attempt(const char* name, const Where& where, const Work& work) {
  check_standard();
  if constexpr (std::is_void_v<T>) {
    if (core::Status status = core::attempt({name, where}, work))
      return Failure{std::move(*status)};
    return {};
  } else {
    Result<T> result = Failure{Error{}};
    if (core::Status status = core::attempt({name, where}, [&] { result = work(); }))
      return Failure{std::move(*status)};
    return result;
  }
}

/// The value of a `Result` that user code returned inside a boundary, or any other value as it is.
template <class T>
auto unwrapped(T&& value) {
  if constexpr (is_result<std::remove_cvref_t<T>>) {
    if (!value) core::raise(value.error());
    if constexpr (!std::is_void_v<typename std::remove_cvref_t<T>::value_type>)
      return *std::forward<T>(value);
  } else {
    return std::forward<T>(value);
  }
}

/// The base of our formatters, which take no format specification.
struct PlainFormatter {
  constexpr auto parse(std::format_parse_context& context) { return context.begin(); }

  template <class Context>
  static auto write(std::string_view text, Context& context) {
    auto out = context.out();
    for (const char character : text) *out++ = character;
    return out;
  }
};
}  // namespace onednnl::detail

template <>
struct std::formatter<onednnl::Error> : onednnl::detail::PlainFormatter {
  auto format(const onednnl::Error& error, auto& context) const {
    return write(error.text(), context);
  }
};
