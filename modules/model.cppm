// Models are plain structs. This walks their fields, under the names that a checkpoint uses.
module;
#include <array>
#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:model;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :settings;
import :shape;
import :tensor;

namespace onednnl::detail {
/// Its address stands for a type.
template <class... T>
inline constinit char type_tag = 0;

template <class T>
core::FieldId id_of(const T& field) {
  return {std::addressof(field), &type_tag<T>};
}
}  // namespace onednnl::detail

export namespace onednnl {
/// A field that is saved and loaded but not trained. It is used as the tensor that it is.
template <any_tensor T>
class Buffer : public T {
 public:
  Buffer() = default;
  template <any_tensor From>
    requires std::is_convertible_v<const From&, T>
  Buffer(const From& tensor) : T(tensor) {}
};

/// What a model's optional hook, `void describe(Fields& fields) const`, can say of its fields. A
/// field is named by itself, at any depth: `fields.transpose(attention.weight)`.
class Fields {
 public:
  explicit Fields(core::Walker& walker) : walker_(walker) {}

  /// Gives a field another key, which may have dots. An empty key lifts the field's own fields
  /// into its parent. In the key of a vector, `#` stands for an element's index and `*` for the
  /// rest of the key: "*_l#" turns `layers.0.weight` into `weight_l0`.
  template <class T>
  void rename(const T& field, std::string key) {
    walker_.rule({Kind::rename, detail::id_of(field), std::move(key)});
  }
  /// Puts all the keys of this model under `key`. Files that lack it load too.
  void prefix(std::string key) { walker_.rule({Kind::prefix, {}, std::move(key)}); }
  /// The file holds the transpose of this matrix.
  template <any_tensor T>
    requires rank_in_range<T::rank, 2, 2>
  void transpose(const T& field) {
    walker_.rule({Kind::transpose, detail::id_of(field)});
  }
  /// The field is neither saved nor loaded, be it a tensor or a setting.
  template <class T>
  void skip(const T& field) {
    walker_.rule({Kind::skip, detail::id_of(field)});
  }
  /// `field` is `source`: it is not saved, after a load the two share their memory, and they have
  /// one gradient.
  template <any_tensor T, any_tensor Source>
    requires same_dtype<typename T::value_type, typename Source::value_type> &&
             shapes_match<T, Source>
  void tie(const T& field, const Source& source) {
    walker_.rule({Kind::tie, detail::id_of(field), {}, detail::id_of(source)});
  }

  /// No weight in the field is trained: their gradients are zeros, and are not computed.
  template <class T>
  void freeze(const T& field) {
    walker_.rule({Kind::freeze, detail::id_of(field)});
  }

 private:
  using Kind = core::FieldRule::Kind;
  core::Walker& walker_;
};
}  // namespace onednnl

namespace onednnl::detail {
template <class T>
inline constexpr bool is_buffer = false;
template <class T>
inline constexpr bool is_buffer<Buffer<T>> = true;

/// Marks a matrix whose rows are looked up, which `quantize` gives at least eight bits.
template <any_tensor T>
class Table : public T {
 public:
  Table() = default;
  template <any_tensor From>
    requires std::is_convertible_v<const From&, T>
  Table(const From& tensor) : T(tensor) {}
};

template <class T>
inline constexpr bool is_table = false;
template <class T>
inline constexpr bool is_table<Table<T>> = true;

/// One of our classes that shows its own tensors to a walker.
template <class T>
inline constexpr bool walks_itself = false;
}  // namespace onednnl::detail

export namespace onednnl {
/// What a model may be made of: tensors, `Rng`, `Optimizer`, `Sampler`, numbers, enumerators,
/// strings, and vectors, arrays, tuples, pairs, optionals and plain structs of these.
template <class T>
concept model_field =
    bool(any_tensor<T> || detail::is_plain<T> || detail::walks_itself<T> ||
         detail::one_of<T, Rng, std::string> || detail::is_a<T, std::vector> ||
         detail::is_a<T, std::tuple> || detail::is_a<T, std::pair> ||
         detail::is_a<T, std::optional> || (std::is_class_v<T> && std::is_aggregate_v<T>));
}  // namespace onednnl

namespace onednnl::detail {
/// Field names cost compile time, so only a `Named` walk has them, or knows of defaults.
template <bool Named, class T>
void walk(T& model, core::Walker& walker, const Defaults* defaults = nullptr);

template <bool Named, class T>
void walk_field(T& field, core::Walker& walker, std::string_view name, std::size_t index,
                const Defaults& defaults) {
  if (!walker.enter(name, index, id_of(field))) return;
  // Only walkers that change nothing are given a const model.
  walk<Named>(const_cast<std::remove_const_t<T>&>(field), walker, &defaults);
  walker.leave();
}

template <bool Named, class T, std::size_t... I>
void walk_struct(T& model, core::Walker& walker, const Defaults* outer,
                 std::index_sequence<I...> /*fields*/) {
  if constexpr (!Named) {
    (walk_field<Named>(boost::pfr::get<I>(model), walker, {}, I, {}), ...);
  } else {
    if constexpr (requires(Fields& fields) { model.describe(fields); }) {
      Fields fields{walker};
      model.describe(fields);
    }
    [[maybe_unused]] const Defaults own{.outer = outer, .make = with_default<T>};
    (walk_field<Named>(boost::pfr::get<I>(model), walker, boost::pfr::get_name<I, T>(), I,
                       member_of(&own, &model, &boost::pfr::get<I>(model))),
     ...);
  }
}

template <bool Named, class T>
void walk(T& model, core::Walker& walker, [[maybe_unused]] const Defaults* defaults) {
  static_assert(model_field<T>);
  if constexpr (is_tensor<T>) {
    walker.tensor(
        Access::value(model),
        {core::dtype_of<typename T::value_type>, T::static_extents, !is_buffer<T>, is_table<T>},
        id_of(model));
  } else if constexpr (std::is_same_v<T, Rng>) {
    walker.tensor(Access::value(model), {core::DType::s64, {2}, false}, id_of(model));
  } else if constexpr (walks_itself<T>) {
    Access::value(model).walk(walker);
  } else if constexpr (Named && is_setting<T>) {
    walk_setting(model, walker, defaults ? *defaults : Defaults{.make = with_default<T>});
  } else if constexpr (is_plain<T>) {
    walker.setting(std::as_bytes(std::span{&model, 1}));
  } else if constexpr (std::is_same_v<T, std::string>) {
    walker.setting(std::as_bytes(std::span{model}));
  } else if constexpr (std::is_same_v<T, std::vector<bool>>) {
    for (bool bit : model) walk<Named>(bit, walker);
  } else if constexpr (is_a<T, std::vector> || is_std_array<T>) {
    if constexpr (!is_std_array<T>) {
      if (const std::size_t length = walker.length(model.size()); length != model.size())
        model.resize(length);
    }
    for (std::size_t i = 0; i < model.size(); ++i)
      walk_field<Named>(model[i], walker, {}, i,
                        {defaults, element_of<T>, static_cast<std::ptrdiff_t>(i)});
  } else if constexpr (is_a<T, std::optional>) {
    if constexpr (is_plain<typename T::value_type>) {
      bool present = model.has_value();
      walk<Named>(present, walker);
    } else if (walker.present(model.has_value()) != model.has_value()) {
      if (model)
        model.reset();
      else
        model.emplace();
    }
    const Defaults inside{defaults, element_of<T>};
    if (model) walk<Named>(*model, walker, &inside);
  } else if constexpr (is_a<T, std::tuple> || is_a<T, std::pair>) {
    std::size_t index = 0;
    std::apply(
        [&](auto&... fields) {
          (walk_field<Named>(fields, walker, {}, index++, member_of(defaults, &model, &fields)),
           ...);
        },
        model);
  } else if constexpr (model_field<T>) {
    walk_struct<Named>(model, walker, defaults,
                       std::make_index_sequence<boost::pfr::tuple_size_v<T>>{});
  }
}

/// A `core::Walk` over some models, one after the other.
template <bool Named = false, class... T>
auto walker_over(T&... models) {
  return [&models...]([[maybe_unused]] core::Walker& walker) {
    (walk<Named>(const_cast<std::remove_const_t<T>&>(models), walker), ...);
  };
}
}  // namespace onednnl::detail
