// Ops that take their indices from a tensor. An index that is negative or too large is an error.
export module onednnl:indexing;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :shaping;
import :tensor;
import :verdict;

export namespace onednnl {
/// Outside `Axis`, the names of a tensor line up with those of its indices, which may be shorter.
template <Extent Axis, class T, class Indices>
concept other_names_match = detail::Rule<detail::shown<
    detail::Verdict<"other_names_match", detail::rules::misnamed, detail::outside<Axis, T, T>,
                    detail::outside<Axis, T, Indices>>>>::holds;

/// Picks whole slices along an axis, as NumPy's `take`: the axes of `indices` replace it.
template <Extent Axis, class D, int R, Extent... E, index_dtype I, int S, Extent... F>
  requires has_axes<Tensor<D, R, E...>, Axis> && rank_in_range<R + S - 1>
auto take(const Tensor<D, R, E...>& x, const Tensor<I, S, F...>& indices,
          Where where = Where::current()) {
  using Out =
      detail::Shaped<D, detail::rules::take(detail::extents<R, E...>, detail::extents<S, F...>,
                                            detail::position<Axis, R, E...>)>;
  return detail::call<Out>("take", where, ops::take, x, detail::position<Axis, R, E...>, indices);
}

/// The rows of `weight` that `ids` name.
template <index_dtype I, int S, Extent... F, class D, int R, Extent... E>
  requires rank_in_range<R, 2, 2> && rank_in_range<S + 1>
auto embedding(const Tensor<I, S, F...>& ids, const Tensor<D, R, E...>& weight,
               Where where = Where::current()) {
  using Out = decltype(take<0>(weight, ids));
  return detail::call<Out>("embedding", where, ops::take, weight, 0, ids);
}

/// Picks one element for each index, as PyTorch's `gather`. The result has the indices' shape.
template <Extent Axis, class D, int R, Extent... E, index_dtype I, int S, Extent... F>
  requires has_axes<Tensor<D, R, E...>, Axis> && same_rank<R, S> &&
           other_names_match<Axis, Tensor<D, R, E...>, Tensor<I, S, F...>>
auto gather(const Tensor<D, R, E...>& x, const Tensor<I, S, F...>& indices,
            Where where = Where::current()) {
  return detail::call<Tensor<D, S, F...>>("gather", where, ops::gather, x,
                                          detail::position<Axis, R, E...>, indices);
}

/// `x` with the elements of `source` put where `indices` say. Of equal indices the last wins.
template <Extent Axis, class D, int R, Extent... E, index_dtype I, int S, Extent... F,
          any_tensor From>
  requires has_axes<Tensor<D, R, E...>, Axis> && same_rank<R, S> && same_rank<R, From::rank> &&
           same_dtype<D, typename From::value_type> &&
           other_names_match<Axis, Tensor<D, R, E...>, Tensor<I, S, F...>> &&
           other_names_match<Axis, Tensor<D, R, E...>, From>
auto scatter(const Tensor<D, R, E...>& x, const Tensor<I, S, F...>& indices, const From& source,
             Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("scatter", where, ops::scatter, x,
                                          detail::position<Axis, R, E...>, indices, source);
}

/// As `scatter`, but adds.
template <Extent Axis, numeric D, int R, Extent... E, index_dtype I, int S, Extent... F,
          any_tensor From>
  requires has_axes<Tensor<D, R, E...>, Axis> && same_rank<R, S> && same_rank<R, From::rank> &&
           same_dtype<D, typename From::value_type> &&
           other_names_match<Axis, Tensor<D, R, E...>, Tensor<I, S, F...>> &&
           other_names_match<Axis, Tensor<D, R, E...>, From>
auto scatter_add(const Tensor<D, R, E...>& x, const Tensor<I, S, F...>& indices, const From& source,
                 Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("scatter_add", where, ops::scatter_add, x,
                                          detail::position<Axis, R, E...>, indices, source);
}

/// The indices of the elements that are not zero, a row for each, in row-major order. A compiled
/// function cannot call it, for the data decide its shape.
template <class D, int R, Extent... E>
Tensor<s64, 2, dyn, R> nonzero(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  return detail::call<Tensor<s64, 2, dyn, R>>("nonzero", where, ops::nonzero, x);
}

/// Overwrites `target` with `part` from index `at` of an axis on, and returns `target`. `at` is an
/// integer or a `Tensor<s64, 0>`. On the state of a compiled function, only the slice is touched.
template <Extent Axis, class D, int R, Extent... E, any_tensor Part, tensor_or_number At>
  requires has_axes<Tensor<D, R, E...>, Axis> && same_dtype<D, typename Part::value_type> &&
           same_rank<R, Part::rank> && other_extents_match<Axis, Tensor<D, R, E...>, Part> &&
           same_dtype<detail::dtype_beside<At, s64>, s64> &&
           same_rank<detail::extents_of<At>.rank(), 0>
Tensor<D, R, E...>& update_slice(Tensor<D, R, E...>& target, const Part& part, const At& at,
                                 Where where = Where::current()) {
  return target = detail::call<Tensor<D, R, E...>>("update_slice", where, ops::update_slice, target,
                                                   detail::position<Axis, R, E...>, part,
                                                   detail::term(at));
}
}  // namespace onednnl
