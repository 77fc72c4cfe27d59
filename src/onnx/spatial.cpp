// Importers of convolutions and pools.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
using core::Window;
using ops::cast;
using ops::reshape;
using Windows = std::vector<Window>;
constexpr double lowest = -std::numeric_limits<double>::infinity();

Spatial spatial(const Windows& windows, Extent Window::* part) {
  Extents each;
  for (const Window& window : windows) each.push_back(window.*part);
  return spatial_of(each);
}

Dims spatial_axes(const Value& x) { return Dims::iota(x.rank()).slice(2, x.rank()); }

std::string_view padding_mode(In n) {
  return n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

void share_padding(In n, Window& window, Extent total) {
  const Extent before = padding_mode(n) == "SAME_UPPER" ? total / 2 : total - total / 2;
  const bool agree = window.before + window.after == 0 || n.attribute("output_shape") ||
                     (window.before == before && window.after == total - before);
  check(agree, Errc::invalid_arguments, "its pads contradict its auto_pad");
  window.before = before;
  window.after = total - before;
}

/// As the attributes give them. Their sizes are those of the weight, if there is one.
Windows stated_windows(In n, const Value* weight) {
  const int count = n.ranked(0, 3, 5).rank() - 2;
  const Extents sizes = n.sizes("kernel_shape", count, 1), strides = n.sizes("strides", count, 1);
  const Extents gaps = n.sizes("dilations", count, 1), pads = n.sizes("pads", 2 * count, 0);
  Windows windows;
  for (int i = 0; i < count; ++i) {
    const bool fits = !weight || (weight->rank() == count + 2 && weight->shape()[i + 2] <= 1 << 24);
    if (!fits) fail(Errc::invalid_shape, "the weight {} does not fit {}", *weight, n[0]);
    check(!weight || !n.attribute("kernel_shape") || sizes[i] == weight->shape()[i + 2],
          Errc::invalid_shape, "kernel_shape {} is not that of the weight", dims_of(sizes));
    windows.push_back({weight ? weight->shape()[i + 2] : sizes[i], strides[i], gaps[i], pads[i],
                       pads[count + i]});
  }
  return windows;
}

Windows windows_of(In n, const Value* weight = nullptr) {
  Windows windows = stated_windows(n, weight);
  for (int i = 0; i < std::ssize(windows) && padding_mode(n) != "NOTSET"; ++i) {
    Window& window = windows[i];
    const Extent length = n[0].shape()[i + 2];
    const Extent covered = core::round_up(length, window.stride) - window.stride + window.reach();
    share_padding(n, window,
                  padding_mode(n) == "VALID" ? 0 : std::max<Extent>(covered - length, 0));
  }
  return windows;
}

Value conv_transpose(In n) {
  Windows windows = stated_windows(n, &n[1]);
  const int count = n[0].rank() - 2;
  Extents extra = n.sizes("output_padding", count, 0), wanted = n.integers("output_shape");
  if (std::ssize(wanted) == count + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  check(wanted.empty() || std::ssize(wanted) == count, Errc::invalid_arguments,
        "the output shape does not fit {}", n[0]);
  for (Window& window : windows)
    if (padding_mode(n) == "VALID") share_padding(n, window, 0);
  for (int i = 0; i < count && (!wanted.empty() || padding_mode(n).starts_with("SAME")); ++i) {
    Window& window = windows[i];
    core::check_shape({n[0].shape()[i + 2], window.stride});
    const Extent stretched = n[0].shape()[i + 2] * window.stride;
    const Extent size = wanted.empty() ? stretched : wanted[i];
    core::check_shape({size});
    const Extent excess = stretched - window.stride + extra[i] + window.reach() - size;
    share_padding(n, window, std::max<Extent>(excess, 0));
    extra[i] -= std::min<Extent>(excess, 0);
  }
  return ops::conv_transpose(n[0], n[1], n.optional(2),
                             {.stride = spatial(windows, &Window::stride),
                              .padding = spatial(windows, &Window::before),
                              .padding_end = spatial(windows, &Window::after),
                              .output_padding = spatial_of(extra),
                              .dilation = spatial(windows, &Window::dilation),
                              .groups = n.integer("group", 1)});
}

bool in_ceil_mode(In n) { return n.flag("ceil_mode") && padding_mode(n) == "NOTSET"; }

Extent places(In n, const Window& window, int i) {
  const Extent count = core::rules::places(n[0].shape()[i + 2], window, in_ceil_mode(n));
  check(count > 0, Errc::invalid_shape, "a window that spans {} does not fit axis {} of {}",
        window.reach(), i + 2, n[0]);
  return count;
}

/// `x` with just what the windows cover: its padding, and what ceil mode adds beyond that.
Value covered(In n, Value x, double padding, double beyond) {
  const Windows windows = windows_of(n);
  for (int i = 0; i < std::ssize(windows); ++i) {
    const Window& window = windows[i];
    x = ops::pad(x, {i + 2}, window.before, window.after, {.value = padding});
    const Extent length = (places(n, window, i) - 1) * window.stride + window.reach();
    x = ops::pad(x, {i + 2}, 0, length - x.shape()[i + 2], {.value = beyond});
  }
  return x;
}

PoolOptions unpadded(const Windows& windows) {
  return {.window = spatial(windows, &Window::size),
          .stride = spatial(windows, &Window::stride),
          .dilation = spatial(windows, &Window::dilation)};
}

/// A pool takes floats or bytes, and f32 holds a byte.
Value real_input(In n) { return cast(n[0], core::working_type(n[0].dtype())); }

Value pool(In n, bool averages) {
  const auto apply = averages ? ops::avg_pool : ops::max_pool;
  const Windows windows = windows_of(n);
  PoolOptions options = unpadded(windows);
  const bool counts_padding = n.flag("count_include_pad");
  // Our pools pad by half a window at most.
  const auto is_slight = [](const Window& w) { return std::max(w.before, w.after) <= w.size / 2; };
  if (std::all_of(windows.begin(), windows.end(), is_slight)) {
    options.padding = spatial(windows, &Window::before);
    options.padding_end = spatial(windows, &Window::after);
    options.ceil_mode = in_ceil_mode(n);
    options.count_include_pad = counts_padding;
    return apply(n[0], options);
  }
  const double nothing = averages ? 0 : lowest;
  Value y = apply(covered(n, real_input(n), nothing, nothing), options);
  const Value ones = filled(y.dtype(), n[0].shape().with(0, 1).with(1, 1), 1);
  if (averages) y = y / apply(covered(n, ones, counts_padding ? 1 : 0, 0), options);
  return cast(y, n[0].dtype());
}

/// The elements of each window, along a new last axis.
Value unfolded(In n, Value x) {
  const Windows windows = windows_of(n);
  const auto count = static_cast<int>(windows.size());
  Dims order{0, 1}, taps;
  for (int i = 0; i < count; ++i) {
    const Window& window = windows[i];
    x = ops::take(x, 2 + 2 * i,
                  positions(places(n, window, i), 0, 2) * window.stride +
                      positions(window.size, 1, 2) * window.dilation);
    order.push_back(2 + 2 * i);
    taps.push_back(3 + 2 * i);
  }
  return ops::flatten(ops::transpose(x, order + taps), 2 + count, -1);
}

Values max_pool(In n) {
  if (!n.wants(1)) return {pool(n, /*averages=*/false)};
  const Dims& shape = n.ranked(0, 3, 5).shape();
  Dims order = Dims::iota(shape.rank());
  if (n.flag("storage_order")) std::reverse(order.at + 2, order.at + shape.rank());
  const Value numbers =
      ops::transpose(reshape(positions(n[0].size()), shape.permuted(order)), order);
  const Value taps = unfolded(n, covered(n, real_input(n), lowest, lowest));
  const Value indices = unfolded(n, covered(n, numbers, -1, -1));
  const auto picked = [&](const Value& from, const Value& ranks) {
    return ops::squeeze(ops::gather(from, -1, ops::argmax(ranks, {-1}, true)), -1);
  };
  // Padding ties with elements of -infinity, and then the first of those is meant.
  const Value best = picked(indices, taps);
  const Value first = picked(indices, ops::minimum(indices, 0));
  return {pool(n, /*averages=*/false), ops::where(ops::less(best, 0), first, best)};
}

/// The shape that a pool would turn into that of the input.
Dims unpooled_shape(In n) {
  Dims shape = n.ranked(0, 3).shape();
  const int count = shape.rank() - 2;
  const Extents sizes = n.sizes("kernel_shape", count, 1), strides = n.sizes("strides", count, 1);
  const Extents pads = n.sizes("pads", 2 * count, 0);
  for (int i = 0; i < count; ++i) {
    core::check_shape({shape[i + 2], strides[i]});
    shape[i + 2] = (shape[i + 2] - 1) * strides[i] + sizes[i] - pads[i] - pads[count + i];
  }
  return shape;
}

/// As in PyTorch, the indices count in the shape of the result.
Value max_unpool(In n) {
  const Dims shape = n.optional(2) ? dims_of(integers_in(n[2])) : unpooled_shape(n);
  check(shape.rank() == n[0].rank() && n[1].shape() == n[0].shape(), Errc::invalid_shape,
        "the indices {} or the output shape {} do not fit {}", n[1], shape, n[0]);
  core::check_shape(shape);
  return reshape(ops::scatter(filled(n[0].dtype(), {shape.product()}, 0), 0,
                              reshape(n[1], {n[1].size()}), reshape(n[0], {n[0].size()})),
                 shape);
}

Value powers(In n) {
  check(n.integer("p", 2) > 0, Errc::invalid_arguments, "p is {}, not positive", n.integer("p", 2));
  return ops::pow(ops::abs(n[0]), n.integer("p", 2));
}

Value root(In n, const Value& sum) {
  return ops::pow(sum, 1 / static_cast<double>(n.integer("p", 2)));
}

Value lp_pool(In n) {
  const Windows windows = windows_of(n);
  double taps = 1;
  for (const Window& window : windows) taps *= static_cast<double>(window.size);
  return root(n, ops::avg_pool(covered(n, powers(n), 0, 0), unpadded(windows)) * taps);
}

template <Reducer op>
Value global_pool(In n) {
  return ops::reduce(op, n[0], spatial_axes(n.ranked(0, 3)), true);
}

constexpr Importer spatial_table[] = {
    {"AveragePool", [](In n) { return pool(n, /*averages=*/true); }},
    {"Conv", [](In n) { return ops::conv(n[0], n[1], n.optional(2), conv_options(n, n[1])); }},
    {"ConvTranspose", conv_transpose},
    {"GlobalAveragePool", global_pool<Reducer::mean>},
    {"GlobalLpPool",
     [](In n) {
       return root(n,
                   ops::reduce(ops::Reducer::sum, powers(n), spatial_axes(n.ranked(0, 3)), true));
     }},
    {"GlobalMaxPool", global_pool<Reducer::max>},
    {"LpPool", lp_pool},
    {"MaxPool", max_pool},
    {"MaxUnpool", max_unpool, reads<2>},
};
}  // namespace

Spatial spatial_of(const Extents& each) {
  return each.size() == 1   ? Spatial{each[0]}
         : each.size() == 2 ? Spatial{each[0], each[1]}
                            : Spatial{each[0], each[1], each[2]};
}

ConvOptions conv_options(In n, const Value& weight) {
  const Windows windows = windows_of(n, &weight);
  return {.stride = spatial(windows, &Window::stride),
          .padding = spatial(windows, &Window::before),
          .padding_end = spatial(windows, &Window::after),
          .dilation = spatial(windows, &Window::dilation),
          .groups = n.integer("group", 1)};
}

std::span<const Importer> spatial_importers() { return spatial_table; }
}  // namespace onednnl::importer
