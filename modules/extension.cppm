// The way from the optional modules to the untyped layers. It is no part of the public interface.
export module onednnl:extension;
import onednnl.core;
import :call;
import :compile;
import :error;
import :model;

export namespace onednnl::detail {
struct Extension {
  template <class T>
  static const core::Value& value_of(const T& tensor) {
    return Access::value(tensor);
  }
  template <class T>
  static T holding(const core::Value& value) {
    return Access::make<T>(value);
  }
  /// A walk with field names.
  template <class T>
  static auto walk(T& model) {
    return walker_over<true>(model);
  }
  static auto function_options(const CompileOptions& options) { return untyped_options(options); }
  template <class Work>
  static auto attempt(const char* name, const Where& where, const Work& work) {
    return detail::attempt(name, where, work);
  }
};
}  // namespace onednnl::detail
