// The settings of a model, which are its fields without tensors, to and from their untyped form.
module;
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:settings;
import onednnl.core;
import onednnl.ops;
import :concepts;
import :shape;

namespace onednnl::detail {
template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <class... Args, template <class...> class Template>
inline constexpr bool is_a<Template<Args...>, Template> = true;

template <class T>
inline constexpr bool is_std_array = false;
template <class T, std::size_t N>
inline constexpr bool is_std_array<std::array<T, N>> = true;

template <class T>
inline constexpr bool is_shape = false;
template <int Rank>
inline constexpr bool is_shape<Shape<Rank>> = true;

/// A setting that is its bytes.
template <class T>
inline constexpr bool is_plain =
    is_number<T> || std::is_enum_v<T> || std::is_same_v<T, Spatial> || is_shape<T>;

template <class T>
inline constexpr bool is_setting = is_plain<T> || std::is_same_v<T, std::string>;
template <class T, class Allocator>
inline constexpr bool is_setting<std::vector<T, Allocator>> = is_setting<T>;
template <class T, std::size_t N>
inline constexpr bool is_setting<std::array<T, N>> = is_setting<T>;
template <class T>
inline constexpr bool is_setting<std::optional<T>> = is_setting<T>;
template <class A, class B>
inline constexpr bool is_setting<std::pair<A, B>> = is_setting<A> && is_setting<B>;
template <class First, class... Rest>
inline constexpr bool is_setting<std::tuple<First, Rest...>> =
    (is_setting<First> && ... && is_setting<Rest>);

template <class T>
core::Setting setting_of(const T& value) {
  using Kind = core::Setting::Kind;
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return {.kind = std::is_same_v<T, bool> ? Kind::boolean : Kind::integer,
            .integer = static_cast<std::int64_t>(value)};
  } else if constexpr (is_number<T>) {
    return {.kind = Kind::real, .real = static_cast<double>(value)};
  } else if constexpr (std::is_same_v<T, std::string>) {
    return {.kind = Kind::text, .text = value};
  } else if constexpr (is_a<T, std::optional>) {
    return value ? setting_of(*value) : core::Setting{};
  } else {
    core::Setting list{.kind = Kind::list};
    if constexpr (std::is_same_v<T, Spatial>) {
      for (int axis = 0; axis < value.size(); ++axis) list.items.push_back(setting_of(value[axis]));
    } else if constexpr (is_a<T, std::tuple> || is_a<T, std::pair>) {
      std::apply([&](const auto&... parts) { list.items = {setting_of(parts)...}; }, value);
    } else {
      for (const auto& part : value) list.items.push_back(setting_of(part));
    }
    return list;
  }
}

/// Something to assign to, also of the types that have no default.
template <class T>
T blank_setting() {
  if constexpr (std::is_same_v<T, Spatial>)
    return Spatial{0};
  else if constexpr (is_shape<T>)
    return T{core::Dims::filled(std::tuple_size_v<T>, 0)};
  else
    return T{};
}

/// False if the type has no such value, and `value` may then have changed in part.
template <class T>
bool assign_setting(T& value, const core::Setting& from) {
  using Kind = core::Setting::Kind;
  const std::vector<core::Setting>& items = from.items;
  if constexpr (std::is_enum_v<T>) {
    std::underlying_type_t<T> number{};
    if (!assign_setting(number, from)) return false;
    value = static_cast<T>(number);
    return true;
  } else if constexpr (std::is_integral_v<T>) {
    value = static_cast<T>(from.integer);
    return (from.kind == Kind::integer || from.kind == Kind::boolean) &&
           static_cast<std::int64_t>(value) == from.integer;
  } else if constexpr (is_number<T>) {
    const double number = from.kind == Kind::real ? from.real : static_cast<double>(from.integer);
    value = T(static_cast<std::conditional_t<std::is_arithmetic_v<T>, T, float>>(number));
    return from.kind == Kind::real || from.kind == Kind::integer;
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = from.text;
    return from.kind == Kind::text;
  } else if constexpr (is_a<T, std::optional>) {
    value.reset();
    return from.kind == Kind::none ||
           assign_setting(value.emplace(blank_setting<typename T::value_type>()), from);
  } else if constexpr (is_a<T, std::vector>) {
    value.clear();
    for (const core::Setting& item : items) {
      auto element = blank_setting<typename T::value_type>();
      if (!assign_setting(element, item)) return false;
      value.push_back(std::move(element));
    }
    return from.kind == Kind::list;
  } else if constexpr (std::is_same_v<T, Spatial>) {
    std::vector<Extent> all;
    if (!assign_setting(all, from) || all.empty() || all.size() > 3) return false;
    value = all.size() == 1   ? Spatial{all[0]}
            : all.size() == 2 ? Spatial{all[0], all[1]}
                              : Spatial{all[0], all[1], all[2]};
    return true;
  } else {
    if (from.kind != Kind::list || items.size() != std::tuple_size_v<T>) return false;
    auto item = items.begin();
    const auto next = [&](auto& part) { return assign_setting(part, *item++); };
    if constexpr (is_shape<T>) {
      core::Dims dims = core::Dims::filled(std::tuple_size_v<T>, 0);
      for (int axis = 0; axis < dims.rank(); ++axis)
        if (!next(dims[axis])) return false;
      value = T{dims};
      return true;
    } else if constexpr (is_std_array<T>) {
      return std::all_of(value.begin(), value.end(), next);
    } else {
      const auto each = [&](auto&... parts) { return (next(parts) && ...); };
      return std::apply(each, value);
    }
  }
}

/// Finds what stands in an object's place in a default one of each struct around it. A setting that
/// equals any of those was not changed by the caller.
struct Defaults {
  using Test = core::FunctionRef<bool(const void*)>;

  const Defaults* outer = nullptr;
  /// From the outer object to this one, or null if it has none. `at` is an index or an offset.
  const void* (*part)(const void* whole, std::ptrdiff_t at) = nullptr;
  std::ptrdiff_t at = 0;
  /// Tests a default one of the object's own type.
  bool (*make)(Test test) = nullptr;

  bool any(Test test) const {
    if (make && make(test)) return true;
    return outer && outer->any([&](const void* whole) {
      const void* own = part ? part(whole, at) : whole;
      return own && test(own);
    });
  }
};

template <class T>
bool with_default([[maybe_unused]] Defaults::Test test) {
  if constexpr (std::is_default_constructible_v<T>) {
    const T standard = T();
    return test(&standard);
  } else {
    return false;
  }
}

inline Defaults member_of(const Defaults* outer, const void* whole, const void* member) {
  return {outer,
          [](const void* other, std::ptrdiff_t at) -> const void* {
            return static_cast<const char*>(other) + at;
          },
          static_cast<const char*>(member) - static_cast<const char*>(whole)};
}

/// Of a vector, an array or an optional.
template <class T>
const void* element_of(const void* whole, [[maybe_unused]] std::ptrdiff_t at) {
  const T& all = *static_cast<const T*>(whole);
  if constexpr (is_a<T, std::optional>)
    return all ? &*all : nullptr;
  else
    return static_cast<std::size_t>(at) < all.size() ? &all[at] : nullptr;
}

inline bool same_setting(const core::Setting& a, const core::Setting& b) {
  return a.kind == b.kind && a.integer == b.integer && a.text == b.text &&
         std::bit_cast<std::uint64_t>(a.real) == std::bit_cast<std::uint64_t>(b.real) &&
         std::equal(a.items.begin(), a.items.end(), b.items.begin(), b.items.end(), same_setting);
}

/// Not a lambda: clang gives two lambdas of one signature, in a template of a module, one symbol.
template <class T>
struct SettingOf {
  const T& field;
  core::Setting operator()() const { return setting_of(field); }
};

template <class T>
void walk_setting(const T& field, core::Walker& walker, const Defaults& defaults) {
  const auto initial = [&] {
    std::optional<core::Setting> found;
    defaults.any([&](const void* other) {
      found = setting_of(*static_cast<const T*>(other));
      return same_setting(*found, setting_of(field));
    });
    return found;
  };
  // Only walkers that change nothing are given a const model.
  const auto set = [&](const core::Setting& from) {
    return assign_setting(const_cast<T&>(field), from);
  };
  walker.named_setting({SettingOf<T>{field}, initial, set});
}
}  // namespace onednnl::detail
