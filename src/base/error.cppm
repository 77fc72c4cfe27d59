// Errors. Inside the library a fault is thrown; `attempt` turns it into a value at the boundary.
module;
#include <initializer_list>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
export module onednnl.core:error;
import :dims;
import :dtype;

export namespace onednnl {
/// The kind of an error. The first eleven are oneDNN's statuses. Converts to `std::error_code`.
enum class Errc {
  invalid_arguments = 1,
  out_of_memory,
  unimplemented,
  invalid_data_type,
  invalid_graph,
  invalid_graph_op,
  invalid_shape,
  runtime_error,
  last_impl_reached,
  not_required,
  unknown,
  invalid_layout,
  null_pointer,
  invalid_query_result,
  uninitialised,
  out_of_range,
  not_finite,
  requirement_failed,
  io_error,
  invalid_file,
  key_mismatch,
};

/// The code in the category "onednnl"; its `message()` is the code's text.
std::error_code make_error_code(Errc code) noexcept;

/// What went wrong, and on which line of the caller's program.
struct Error {
  Errc code = Errc::unknown;
  std::string message = {};  ///< The op, the shapes and the rule.
  std::source_location where = std::source_location::current();

  /// "app.cpp:7: " and the message.
  std::string text() const;
};
}  // namespace onednnl

template <>
struct std::is_error_code_enum<onednnl::Errc> : std::true_type {};

export namespace onednnl::core {
using Where = std::source_location;

/// A borrowed callable.
template <class Signature>
class FunctionRef;

template <class R, class... Args>
class FunctionRef<R(Args...)> {
 public:
  template <class F>
    requires std::is_invocable_v<const F&, Args...>
  FunctionRef(const F& callable)
      : callable_(&callable), call_([](const void* self, Args... args) -> R {
          return (*static_cast<const F*>(self))(args...);
        }) {}
  R operator()(Args... args) const { return call_(callable_, args...); }

 private:
  const void* callable_;
  R (*call_)(const void*, Args...);
};

/// The public op that a user called, and the line of the call.
struct Site {
  const char* name = "";
  Where where = {};
};

/// A name for a site, which is never freed: plans keep the names of their ops.
const char* lasting_name(std::string name);

/// The site of the public call that this thread is in.
const Site& current_site() noexcept;

class SiteScope {
 public:
  explicit SiteScope(const Site& site) noexcept;
  ~SiteScope();
  SiteScope(const SiteScope&) = delete;
  SiteScope& operator=(const SiteScope&) = delete;

 private:
  Site outer_;
};

/// "app.cpp:7", without the file's folders.
std::string describe(const Where& where);
/// "[batch,2,3]", with "?" for `dyn`.
std::string describe(const Dims& dims);
std::string describe(double number);
inline std::string describe(DType dtype) { return name_of(dtype); }
inline std::string describe(std::string_view text) { return std::string{text}; }
template <class T>
  requires std::is_integral_v<T>
std::string describe(T number) {
  return std::to_string(number);
}

/// `std::format` of up to eight strings. It is out of line because <format> is slow to compile.
std::string format_strings(std::string_view pattern, std::initializer_list<std::string> strings);

template <class... Args>
std::string text(std::string_view pattern, const Args&... args) {
  return format_strings(pattern, {describe(args)...});
}

/// Throws an `Error` as it is.
[[noreturn]] void raise(const Error& error);
/// Throws an `Error` that names the current site.
[[noreturn]] void raise(Errc code, std::string_view message);

template <class... Args>
[[noreturn]] void fail(Errc code, std::string_view pattern, const Args&... args) {
  raise(code, text(pattern, args...));
}

template <class... Args>
void check(bool condition, Errc code, std::string_view pattern, const Args&... args) {
  if (!condition) [[unlikely]]
    fail(code, pattern, args...);
}

/// Nothing, or what went wrong.
using Status = std::optional<Error>;

/// A shape has been asked for an axis that it lacks. It cannot return an error, so this thread's
/// next `attempt` to start or to end gives it.
void note_missing_axis(Extent axis, int rank, const Where& where) noexcept;

/// Runs `work` at `site`, and returns whatever it throws as an error.
Status attempt(const Site& site, FunctionRef<void()> work) noexcept;
}  // namespace onednnl::core
