// Layers: plain structs with PyTorch's field names and weight layouts. `load` fills a default one,
// and `init` makes one as PyTorch initialises it. A layer's type may state its sizes, or name them.
module;
#include <cmath>
#include <optional>
export module onednnl:layers;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :context;
import :error;
import :indexing;
import :model;
import :norms;
import :products;
import :shape;
import :spatial;
import :tensor;

export namespace onednnl::nn {
/// Whether `init` gives a layer a bias.
enum class Bias { no, yes };
}  // namespace onednnl::nn

namespace onednnl::detail {
template <class D, Extent... E>
using Sized = Shaped<D, Dims{E...}>;

/// PyTorch's default: uniform within 1 / sqrt(fan_in) of zero.
template <class T>
T initial(Rng& rng, const Dims& shape, double fan_in, const Where& where) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(fan_in) : 1;
  return T::uniform(rng, Shape<T::rank>{shape}, -bound, bound, where);
}

/// Draws a weight of `shape`, whose first axis is not part of its fan-in, and then a bias.
template <class Layer>
Layer initialised(Layer layer, Rng& rng, const Dims& shape, Extent outputs, nn::Bias bias,
                  const Where& where) {
  double fan_in = 1;
  for (const Extent extent : shape.without(0)) fan_in *= static_cast<double>(extent);
  layer.weight = initial<decltype(layer.weight)>(rng, shape, fan_in, where);
  if (bias == nn::Bias::yes)
    layer.bias = initial<typename decltype(layer.bias)::value_type>(rng, {outputs}, fan_in, where);
  return layer;
}

/// As `initialised`, for a weight [whole, shared / groups, window...].
template <int Axes, class Layer>
Layer initialised_conv(Layer layer, Rng& rng, Extent whole, Extent shared, Extent outputs,
                       const Spatial& window, nn::Bias bias, const Where& where) {
  const Extent groups = layer.options.groups;
  const bool divides = groups > 0 && whole % groups == 0 && shared % groups == 0;
  const bool fits = window.size() == 1 || window.size() == Axes;
  Dims shape{whole, divides ? shared / groups : shared};
  for (int axis = 0; axis < Axes; ++axis) shape.push_back(fits ? window[axis] : 1);
  layer = initialised(layer, rng, shape, outputs, bias, where);
  layer.weight = require(layer.weight, divides, "the groups must divide the channels", where);
  layer.weight =
      require(layer.weight, fits, "the window needs one size, or one for each axis", where);
  return layer;
}

/// Tells the compiler the channels of a result whose weight's type cannot, and checks them.
template <Extent Channels, class D, int R, Extent... E>
auto with_channels(const Tensor<D, R, E...>& x, const Where& where) {
  using Out = Shaped<D, extents<R, E...>.with(1, Channels)>;
  return call<Out>("conv_transpose", where, ops::claim, x, Out::static_extents);
}
}  // namespace onednnl::detail

export namespace onednnl::nn {
/// `linear` over the last axis.
template <floating D, Extent In = dyn, Extent Out = dyn>
struct Linear {
  detail::Sized<D, Out, In> weight = {};
  std::optional<detail::Sized<D, Out>> bias = {};

  static Linear init(Rng& rng, Extent in = detail::stated<In>(), Extent out = detail::stated<Out>(),
                     Bias with_bias = Bias::yes, Where where = Where::current()) {
    return detail::initialised(Linear{}, rng, {out, in}, out, with_bias, where);
  }

  template <class X, int R, Extent... E>
    requires same_dtype<X, D> && rank_in_range<R, 1> &&
             axis_name_fits<Tensor<X, R, E...>, -1, In> &&
             inner_extents_match<detail::extent<-1, R, E...>, In>
  auto operator()(const Tensor<X, R, E...>& x, Where where = Where::current()) const {
    return linear(x, weight, bias, where);
  }
};

/// `conv` over `Axes` spatial axes. Other libraries' files hold no options: set them yourself.
template <floating D, int Axes, Extent In = dyn, Extent Out = dyn>
struct Conv {
  detail::Shaped<D, core::Dims::filled(Axes + 2, dyn).with(0, Out)> weight = {};
  std::optional<detail::Sized<D, Out>> bias = {};
  ConvOptions options = {};

  static Conv init(Rng& rng, Extent in, Extent out, const Spatial& window,
                   const ConvOptions& options = {}, Bias with_bias = Bias::yes,
                   Where where = Where::current()) {
    return detail::initialised_conv<Axes>(Conv{.options = options}, rng, out, in, out, window,
                                          with_bias, where);
  }

  template <class X, int R, Extent... E>
    requires same_dtype<X, D> && same_rank<R, Axes + 2> && batch_axis_at<Tensor<X, R, E...>, 0> &&
             axis_name_fits<Tensor<X, R, E...>, 1, In> &&
             extents_match<detail::extent<1, R, E...>, In>
  auto operator()(const Tensor<X, R, E...>& x, Where where = Where::current()) const {
    return conv(x, weight, bias, options, where);
  }
};

/// `conv_transpose` over `Axes` spatial axes.
template <floating D, int Axes, Extent In = dyn, Extent Out = dyn>
struct ConvTranspose {
  detail::Shaped<D, core::Dims::filled(Axes + 2, dyn).with(0, In)> weight = {};
  std::optional<detail::Sized<D, Out>> bias = {};
  ConvTransposeOptions options = {};

  static ConvTranspose init(Rng& rng, Extent in, Extent out, const Spatial& window,
                            const ConvTransposeOptions& options = {}, Bias with_bias = Bias::yes,
                            Where where = Where::current()) {
    return detail::initialised_conv<Axes>(ConvTranspose{.options = options}, rng, in, out, out,
                                          window, with_bias, where);
  }

  template <class X, int R, Extent... E>
    requires same_dtype<X, D> && same_rank<R, Axes + 2> && batch_axis_at<Tensor<X, R, E...>, 0> &&
             axis_name_fits<Tensor<X, R, E...>, 1, In> &&
             extents_match<detail::extent<1, R, E...>, In>
  auto operator()(const Tensor<X, R, E...>& x, Where where = Where::current()) const {
    return detail::with_channels<Out>(conv_transpose(x, weight, bias, options, where), where);
  }
};

/// `batch_norm` over tensors of rank `Least` to `Most`: by the running statistics, or in training
/// by those of the batch, towards which it then moves them.
template <floating D, int Least, int Most, Extent Channels = dyn>
struct BatchNorm {
  using Vector = detail::Sized<D, Channels>;
  std::optional<Vector> weight = {};
  std::optional<Vector> bias = {};
  Buffer<Vector> running_mean = {};
  Buffer<Vector> running_var = {};
  double eps = 1e-5;
  double momentum = 0.1;

  static BatchNorm init(Extent channels = detail::stated<Channels>(),
                        Where where = Where::current()) {
    const auto ones = Vector::ones({channels}, where), zeros = Vector::zeros({channels}, where);
    return {ones, zeros, zeros, ones};
  }

  template <class X, int R, Extent... E>
    requires same_dtype<X, D> && rank_in_range<R, Least, Most> &&
             batch_axis_at<Tensor<X, R, E...>, 0> &&
             axis_name_fits<Tensor<X, R, E...>, 1, Channels> &&
             extents_match<detail::extent<1, R, E...>, Channels>
  auto operator()(const Tensor<X, R, E...>& x, const Context& context = {},
                  Where where = Where::current()) const {
    if (!context.is_training())
      return batch_norm(x, running_mean, running_var, weight, bias, {eps}, where);
    const auto normalise = [&](const core::Value& input, const core::Value* scale,
                               const core::Value* shift) {
      const ops::Moments moments = ops::channel_moments(input);
      const core::Value result = ops::batch_norm_by(input, moments, scale, shift, eps);
      const auto count = static_cast<double>(input.shape().without(1).product());
      const auto follow = [&](const Buffer<Vector>& running, const core::Value& moment,
                              double factor) {
        context.update(running, [&](const Vector& old) {
          return detail::call<Vector>("batch_norm", where, ops::moved_towards, old, moment, factor,
                                      momentum);
        });
      };
      follow(running_mean, moments.mean, 1);
      follow(running_var, moments.variance, count / (count - 1));
      return result;
    };
    return detail::call<Tensor<D, R, E...>>("batch_norm", where, normalise, x, weight, bias);
  }
};

/// `dropout` in training, and nothing in evaluation.
struct Dropout {
  double p = 0.5;

  template <floating D, int R, Extent... E>
  auto operator()(const Tensor<D, R, E...>& x, const Context& context,
                  Where where = Where::current()) const {
    // An op, so that the result does not borrow a view's memory.
    if (!context.is_training())
      return detail::call<Tensor<D, R, E...>>("dropout", where, ops::cast, x, core::dtype_of<D>);
    Rng rng = context.rng_for(*this, where);
    return dropout(x, p, rng, where);
  }
};

/// `layer_norm` over the last axis.
template <floating D, Extent Width = dyn>
struct LayerNorm {
  using Vector = detail::Sized<D, Width>;
  Vector weight = {};
  std::optional<Vector> bias = {};
  double eps = 1e-5;

  static LayerNorm init(Extent width = detail::stated<Width>(), Where where = Where::current()) {
    return {Vector::ones({width}, where), Vector::zeros({width}, where)};
  }

  template <class X, int R, Extent... E>
    requires same_dtype<X, D> && rank_in_range<R, 1> &&
             axis_name_fits<Tensor<X, R, E...>, -1, Width> &&
             extents_match<detail::extent<-1, R, E...>, Width>
  auto operator()(const Tensor<X, R, E...>& x, Where where = Where::current()) const {
    return layer_norm(x, weight, bias, {eps}, where);
  }
};

/// `rms_norm` over the last axis.
template <floating D, Extent Width = dyn>
struct RMSNorm {
  detail::Sized<D, Width> weight = {};
  double eps = 1e-5;

  static RMSNorm init(Extent width = detail::stated<Width>(), Where where = Where::current()) {
    return {detail::Sized<D, Width>::ones({width}, where)};
  }

  template <class X, int R, Extent... E>
    requires same_dtype<X, D> && rank_in_range<R, 1> &&
             axis_name_fits<Tensor<X, R, E...>, -1, Width> &&
             extents_match<detail::extent<-1, R, E...>, Width>
  auto operator()(const Tensor<X, R, E...>& x, Where where = Where::current()) const {
    return rms_norm(x, weight, {eps}, where);
  }
};

/// `group_norm`. Other libraries' files do not hold the number of groups.
template <floating D, Extent Channels = dyn>
struct GroupNorm {
  using Vector = detail::Sized<D, Channels>;
  Vector weight = {};
  std::optional<Vector> bias = {};
  Extent groups = 0;  ///< Must be set.
  double eps = 1e-5;

  static GroupNorm init(Extent groups, Extent channels = detail::stated<Channels>(),
                        Where where = Where::current()) {
    return {Vector::ones({channels}, where), Vector::zeros({channels}, where), groups};
  }

  template <class X, int R, Extent... E>
    requires same_dtype<X, D> && rank_in_range<R, 2> && batch_axis_at<Tensor<X, R, E...>, 0> &&
             axis_name_fits<Tensor<X, R, E...>, 1, Channels> &&
             extents_match<detail::extent<1, R, E...>, Channels>
  auto operator()(const Tensor<X, R, E...>& x, Where where = Where::current()) const {
    return group_norm(x, groups, weight, bias, {eps}, where);
  }
};

/// A table of `Count` vectors, looked up by `embedding`.
template <floating D, Extent Count = dyn, Extent Width = dyn>
struct Embedding {
  detail::Table<detail::Sized<D, Count, Width>> weight = {};

  static Embedding init(Rng& rng, Extent count = detail::stated<Count>(),
                        Extent width = detail::stated<Width>(), Where where = Where::current()) {
    return {detail::Sized<D, Count, Width>::normal(rng, {count, width}, 0, 1, where)};
  }

  template <index_dtype I, int R, Extent... E>
  auto operator()(const Tensor<I, R, E...>& ids, Where where = Where::current()) const {
    return embedding(ids, weight, where);
  }
};

/// `Conv` over [batch, channels, length].
template <floating D, Extent In = dyn, Extent Out = dyn>
using Conv1d = Conv<D, 1, In, Out>;
/// `Conv` over [batch, channels, height, width].
template <floating D, Extent In = dyn, Extent Out = dyn>
using Conv2d = Conv<D, 2, In, Out>;
/// `Conv` over [batch, channels, depth, height, width].
template <floating D, Extent In = dyn, Extent Out = dyn>
using Conv3d = Conv<D, 3, In, Out>;
/// `ConvTranspose` over [batch, channels, length].
template <floating D, Extent In = dyn, Extent Out = dyn>
using ConvTranspose1d = ConvTranspose<D, 1, In, Out>;
/// `ConvTranspose` over [batch, channels, height, width].
template <floating D, Extent In = dyn, Extent Out = dyn>
using ConvTranspose2d = ConvTranspose<D, 2, In, Out>;
/// `ConvTranspose` over [batch, channels, depth, height, width].
template <floating D, Extent In = dyn, Extent Out = dyn>
using ConvTranspose3d = ConvTranspose<D, 3, In, Out>;
/// `BatchNorm` over [batch, channels] or [batch, channels, length].
template <floating D, Extent Channels = dyn>
using BatchNorm1d = BatchNorm<D, 2, 3, Channels>;
/// `BatchNorm` over [batch, channels, height, width].
template <floating D, Extent Channels = dyn>
using BatchNorm2d = BatchNorm<D, 4, 4, Channels>;
/// `BatchNorm` over [batch, channels, depth, height, width].
template <floating D, Extent Channels = dyn>
using BatchNorm3d = BatchNorm<D, 5, 5, Channels>;
}  // namespace onednnl::nn
