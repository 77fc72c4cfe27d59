// One plan of a compiled function, for loops that must not allocate or wait.
module;
#include <memory>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
export module onednnl:runner;
import onednnl.core;
import onednnl.runtime;
import :call;
import :concepts;
import :error;
import :model;

namespace onednnl::detail {
template <class T>
inline constexpr bool holds_elements =
    requires { requires std::ranges::contiguous_range<T> && dtype<std::ranges::range_value_t<T>>; };
}  // namespace onednnl::detail

export namespace onednnl {
/// What a `Runner` reads or writes: a contiguous range of elements, a tensor, or an aggregate of
/// tensors.
template <class T>
concept buffer_or_tensors = bool(detail::holds_elements<T> || model_field<std::remove_cvref_t<T>>);

/// What `prepare` returns. It has one plan and its own memory, and serves one thread at a time.
class Runner {
 public:
  /// Takes the function's tensor arguments and then a place for each of its results, all row-major
  /// and none overlapping one that is written. A tensor that is written is copied first if it is
  /// shared.
  template <buffer_or_tensors... Buffers>
  Result<void> operator()(Buffers&&... buffers) {
    return detail::attempt("runner", value_ ? value_->where : Where{}, [&] {
      core::check(value_ != nullptr, Errc::uninitialised, "it has no plan: get one from `prepare`");
      value_->begin();
      (bind(buffers), ...);
      value_->run();
    });
  }

  /// Whether a call that succeeds allocates nothing and takes no lock.
  bool is_realtime() const { return value_ && value_->is_realtime(); }
  /// As that of a compiled function.
  std::string explain() const { return value_ ? value_->explain() : "no plan\n"; }

 private:
  friend detail::Access;

  template <class T>
  void bind(T& buffer) {
    if constexpr (detail::holds_elements<T>) {
      using Element = std::remove_reference_t<std::ranges::range_reference_t<T>>;
      value_->bind(core::dtype_of<std::remove_const_t<Element>>, std::ranges::data(buffer),
                   std::ranges::size(buffer), std::is_const_v<Element>);
    } else {
      value_->may_write = !std::is_const_v<T>;
      detail::walker_over(buffer)(*value_);
    }
  }

  std::unique_ptr<runtime::Runner> value_;
};
}  // namespace onednnl
