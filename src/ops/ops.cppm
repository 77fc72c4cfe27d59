// The untyped ops. Each takes values that are `ok`, checks them, and throws an `Error` on a fault.
// Axes may be negative. A null pointer is an absent optional operand.
module;
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>
export module onednnl.ops;
export import :equation;
export import :options;
export import :precision;
export import :primitives;
export import :sampling;
import onednnl.core;

export namespace onednnl::ops {
// apply.cpp
/// Infers the outputs of an op, and records it or runs it at once. The inputs are by slot, with an
/// empty value for one that is absent.
Outputs apply_all(const Op& op, std::span<const Value> slots);
/// The node that `apply_all` would make. Its inputs are left in `slots`.
Node infer(const Op& op, std::vector<Value>& slots);
/// Records or runs a node that has been inferred, on inputs like those that it had.
Outputs emit(const Node& node, std::span<const Value> inputs);
/// The same outputs from simpler ops, for a node that no kernel runs whole.
Outputs decompose(const Node& node, std::span<const Value> inputs);
/// A `Layer` with a scale, whose operands may be integers, as a plain one in f32.
Value without_scale(const Node& node, const core::Inputs& inputs);
/// The gradient of each of a node's inputs, in its shape and dtype, or an empty value for zeros.
/// Fails if the op has no rule.
std::vector<Value> gradients(core::Backward backward);

// creation.cpp
/// A view of exactly the row-major elements of `shape`, which must agree with `extents`.
Value borrow(DType dtype, const void* elements, Extent count, const Dims& shape,
             const Dims& extents);
Value scalar(DType dtype, Term number);
Value full(DType dtype, const Dims& shape, Term number);
Value arange(DType dtype, Term start, Term end, Term step);
/// The state of a generator: its seed, and how many tensors it has made.
Value random_state(std::uint64_t seed);
/// The state of a new generator, drawn from this one.
Value split_state(Value& state);
/// The state of one of the many streams that go with a generator.
Value stream_of(const Value& state, std::int64_t stream);
Value dropout(const Value& x, double probability, Value& state);
Value uniform(Value& state, DType dtype, const Dims& shape, Term low, Term high);
Value normal(Value& state, DType dtype, const Dims& shape, double mean, double deviation);

// unary.cpp, binary.cpp and activations.cpp
Value where(const Value& condition, Term a, Term b);
Value cast(const Value& x, DType dtype);
Value clamp(const Value& x, Term low, Term high);
Value square(const Value& x);
Value is_nan(const Value& x);
Value is_inf(const Value& x);
Value is_finite(const Value& x);
Value leaky_relu(const Value& x, double slope);
Value elu(const Value& x, double alpha);
Value softplus(const Value& x, double beta);
Value hardsigmoid(const Value& x, double slope, double offset);
Value prelu(const Value& x, const Value& slope);
Value quantize(const Value& x, DType dtype, Term scale, Term zero_point);
Value dequantize(const Value& x, Term scale, Term zero_point);

// views.cpp and shaping.cpp
/// Fails unless `shape` agrees with `extents`, which has `dyn` and names in places.
void check_extents(const Dims& shape, const Dims& extents);
Value claim(const Value& x, const Dims& extents);
Value require(const Value& x, bool condition, std::string_view message);
Value reshape(const Value& x, const Dims& shape);
/// The same elements under a node of their own, in the graph that is being recorded.
Value alias(const Value& x);
/// The same elements, through which no gradient flows.
Value detach(const Value& x);
Value flatten(const Value& x, int first, int last);
Value transpose(const Value& x, const Dims& order);
Value swap_axes(const Value& x, int a, int b);
Value squeeze(const Value& x, int axis);
Value unsqueeze(const Value& x, int axis);
Value broadcast_to(const Value& x, const Dims& shape);
Value slice(const Value& x, int axis, Extent start, Extent end, Extent step = 1);
Value select(const Value& x, int axis, Extent index);
/// Part `index` of a split into `sizes`, or with `chunk` into `count` equal parts.
Value split(const Value& x, int axis, std::span<const Extent> sizes, int index);
Value chunk(const Value& x, int axis, int count, int index);
Value concat(std::span<const Value> parts, int axis);
Value stack(std::span<const Value> parts, int axis);
Value tile(const Value& x, const Dims& repeats);
Value flip(const Value& x, const Dims& axes);
Value pad(const Value& x, const Dims& axes, Extent before, Extent after, const PadOptions& options);
Value triangle(const Value& x, bool upper, Extent diagonal);

// indexing.cpp
Value take(const Value& x, int axis, const Value& indices);
Value gather(const Value& x, int axis, const Value& indices);
Value scatter(const Value& x, int axis, const Value& indices, const Value& source);
Value scatter_add(const Value& x, int axis, const Value& indices, const Value& source);
Value update_slice(const Value& x, int axis, const Value& part, Term at);
/// For a cache [rows, heads, capacity, depth]. `start` is one number, or has one for each sequence.
Value update_rows(const Value& x, const Value& part, const Value& start, const Value* rows);
/// The transpose of `take` by a vector: adds each slice to zeros of the shape of `like`.
Value untake(const Value& gradient, int axis, const Value& indices, const Value& like);

// filters.cpp. The data decide the shapes of these, so they refuse a recorded operand.
/// [count, rank].
Value nonzero(const Value& x);
Value nms(const Value& boxes, const Value& scores, double iou_threshold);
/// `nms` of boxes [batch, count, 4] by scores [batch, classes, count], where only scores above
/// `floor` count. The result has a row of an image, a class and a box for at most `limit` boxes of
/// each image and class.
Value nms_by_class(const Value& boxes, const Value& scores, double iou_threshold, Extent limit,
                   std::optional<double> floor);

// reductions.cpp. An empty list of axes means all of them.
Value reduce(Reducer kind, const Value& x, const Dims& axes, bool keep);
Value any(const Value& x, const Dims& axes, bool keep);
Value all(const Value& x, const Dims& axes, bool keep);
Value variance(const Value& x, const Dims& axes, bool keep, double correction);
Value deviation(const Value& x, const Dims& axes, bool keep, double correction);
/// `order` is 1 or 2.
Value norm(int order, const Value& x, const Dims& axes, bool keep);
Value logsumexp(const Value& x, const Dims& axes, bool keep);
/// Over one axis or the flattened tensor.
Value argmax(const Value& x, const Dims& axes, bool keep);
Value argmin(const Value& x, const Dims& axes, bool keep);
/// The indices of the first `count` elements in sorted order.
Value argsort(const Value& x, int axis, Extent count, bool descending);
Value cumsum(const Value& x, int axis);

// norms.cpp
Value softmax(const Value& x, int axis);
Value log_softmax(const Value& x, int axis);
Value layer_norm(const Value& x, const Value* weight, const Value* bias, double eps);
Value rms_norm(const Value& x, const Value* weight, double eps);
Value group_norm(const Value& x, Extent groups, const Value* weight, const Value* bias, double eps);
Value batch_norm(const Value& x, const Value& mean, const Value& variance, const Value* weight,
                 const Value* bias, double eps);
/// The mean and the biased variance of each channel, as vectors of the working type.
struct Moments {
  Value mean;
  Value variance;
};
Moments channel_moments(const Value& x);
/// A running statistic after it has met `moment * factor`.
Value moved_towards(const Value& running, const Value& moment, double factor, double momentum);
/// A batch norm by the input's own moments.
Value batch_norm_by(const Value& x, const Moments& moments, const Value* weight, const Value* bias,
                    double eps);

// products.cpp
Value matmul(const Value& a, const Value& b);
Value linear(const Value& x, const Value& weight, const Value* bias);

// einsum.cpp
Value einsum(std::string_view equation, std::span<const Value> operands);

// attention.cpp
/// What attention may have beyond the usual.
struct AttentionExtras {
  std::optional<Extent> window = {};
  std::optional<double> soft_cap = {};
  const Value* rows = nullptr;  ///< Of k and v, for each sequence.
};
/// The scale defaults to 1 / sqrt(depth). The keys and the values may be as `stored_as` gives them.
Value attention(const Value& q, const Value& k, const Value& v, const Value* mask,
                const Value* key_length, bool causal, const double* scale,
                const AttentionExtras& extras = {});
/// Keys or values as a cache of this dtype holds them.
Value stored_as(const Value& x, DType dtype);
/// Attention as ONNX files spell it out. Where the booleans `counted` are false, `added` is the
/// whole score. A query whose scores are all -infinity gives `if_no_key`.
Value attention_with_fills(const Value& q, const Value& k, const Value& v, const Value* added,
                           const Value* counted, bool causal, double scale, double if_no_key);

// losses.cpp
Value cross_entropy(const Value& logits, const Value& labels, const CrossEntropyOptions& options,
                    Reduction reduction);
enum class Loss { binary_cross_entropy, squared, absolute, huber };
Value loss(Loss kind, const Value& x, const Value& target, double delta, Reduction reduction);

// transformer.cpp
Value split_heads(const Value& x, Extent heads);
Value rotary_frequencies(Extent depth, double base);
/// The position is one number, or has one for each entry of the first axis.
Value rotary(const Value& x, const Value& frequencies, Term position, bool interleaved);

// low_rank.cpp
/// `weight + up down * scale`.
Value with_low_rank(const Value& weight, const Value& down, const Value& up, double scale);
/// `linear`, if the weight was recorded by that function, and else an empty value.
Value low_rank_linear(const Value& x, const Value& weight, const Value* bias);

// convolutions.cpp
/// Unlike the typed op, it also takes s64, exactly.
Value conv(const Value& x, const Value& weight, const Value* bias, const ConvOptions& options);
Value conv_transpose(const Value& x, const Value& weight, const Value* bias,
                     const ConvTransposeOptions& options);

// pools.cpp
Value max_pool(const Value& x, const PoolOptions& options);
Value avg_pool(const Value& x, const PoolOptions& options);
Value adaptive_max_pool(const Value& x, const Spatial& size);
Value adaptive_avg_pool(const Value& x, const Spatial& size);
Value interpolate(const Value& x, const Spatial& size, const InterpolateOptions& options);

// sampling.cpp
/// Reads [batch, channels, ...] at points, for which each spatial axis has [batch, points] places
/// in pixels. `factors` of that shape multiply them. The result is [batch, points, channels].
Value sample_at(const Value& x, std::span<const Value> places, const Value* factors,
                const GridSampleOptions& options);
Value grid_sample(const Value& x, const Value& grid, const GridSampleOptions& options);

// boxes.cpp
Value roi_align(const Value& x, const Value& boxes, const Spatial& size,
                const RoiAlignOptions& options);
/// With the boxes' corners and their images apart. By `Reducer::max`, a bin has the largest of the
/// weighted pixels of its samples, as in ONNX.
Value pool_boxes(Reducer kind, const Value& x, const Value& corners, const Value& images,
                 const Spatial& size, const RoiAlignOptions& options);

// fourier.cpp
/// Two tensors of f32 or f64. An empty imaginary part stands for zeros.
struct Complex {
  Value real;
  Value imaginary = {};
};
/// The transform of the last axis, cut or padded with zeros to `length`. If `onesided`, the
/// spectrum has `length / 2 + 1` frequencies, and the inverse is real.
Complex fourier(const Complex& x, Extent length, bool onesided);
Complex inverse_fourier(const Complex& x, Extent length, bool onesided);

// signal.cpp
/// The last axis as [frames, length].
Value frames_of(const Value& x, Extent length, Extent hop);
Value stft(const Value& x, Extent n_fft, const Value* window, const StftOptions& options);
Value istft(const Value& spectrum, Extent n_fft, const Value* window, const IstftOptions& options);
Value mel_filters(DType dtype, Extent frequencies, Extent mels, Extent sample_rate,
                  const MelOptions& options);

// recurrent.cpp
/// One layer in one direction, with PyTorch's weights. `x` is [steps, batch, inputs], `h` is
/// [batch, hidden], and `extra` is an LSTM's c or an AUGRU's attention [steps, batch]. The outputs
/// are h after each step, the last h, and for an LSTM the last c.
Outputs recurrent(Cell cell, const Value& x, const Value& h, const Value* extra,
                  const Value& weight_ih, const Value& weight_hh, const Value* bias_ih,
                  const Value* bias_hh, bool reverse);

// custom.cpp
Value custom(const std::shared_ptr<const core::CustomOp>& op, DType dtype, const Dims& shape,
             std::span<const Value> inputs);
std::uint64_t next_custom_serial();
/// `passed`, a floating scalar, unless the vector `watched` of its dtype holds a NaN or an
/// infinity. Then `complain` is called with the position of the first, and throws.
Value finite_guard(const Value& watched, const Value& passed, std::function<void(Extent)> complain);
/// What a user's rule gave for an operand, checked.
Value custom_gradient(const Value& given, const Value& operand);

// checks.cpp
/// The axis counted from the start. Fails if it is out of range.
int checked_axis(Extent axis, int rank);

// Shorthand for compositions, here and in the passes.
inline Value apply(const Op& op, std::span<const Value> slots) {
  return apply_all(op, slots).first;
}
inline Value apply(const Op& op, std::initializer_list<Value> slots) {
  return apply_all(op, {slots.begin(), slots.size()}).first;
}
inline Value concat(std::initializer_list<Value> parts, int axis) {
  return concat(std::span{parts.begin(), parts.size()}, axis);
}
inline Value operator+(Term a, Term b) { return add(a, b); }
inline Value operator-(Term a, Term b) { return subtract(a, b); }
inline Value operator*(Term a, Term b) { return multiply(a, b); }
inline Value operator/(Term a, Term b) { return divide(a, b); }
}  // namespace onednnl::ops

// Shared by the files of this module alone.
namespace onednnl::ops {
using core::Backward;
using core::check;
using core::fail;
using core::Gradients;
using core::Inputs;
namespace rules = core::rules;

/// The inferred shape. Fails with the broken rule and the two operands.
Dims checked(const rules::Inferred& inferred, const Value& a, const Value& b);
void check_same_dtype(const Value& a, const Value& b);
void check_floating(const Value& x);
void check_numeric(const Value& x);
void check_takes(const Elementwise& def, const Value& x);
void check_rank(const Value& x, int lowest, int highest, std::string_view role = "the input");
/// Fails unless `vector` is absent, or has `x`'s dtype and is as long as `length`.
void check_parameter(const Value* vector, const Value& x, Extent length, std::string_view role);

/// The start of a composition, which is computed in f32 or f64 and rounded once.
Value in_working_type(const Value& x);
/// A tensor of one number on the device of `like`, without memory for each element.
Value filled_like(const Value& like, DType dtype, const Dims& shape, Term number);
/// A term as a value. A number gets the dtype given and the device of `like`.
Value value_of(Term term, DType dtype, const Value& like);
/// 0, 1, ... as s64.
Value iota(Extent count, const Value& like);
/// A vector shaped to broadcast along axis 1 of a tensor of this rank.
Value per_channel(const Value& vector, int rank);

/// The pixels that points read along one axis, and their weights, both [taps, ...]. A pixel of
/// `no_pixel` is outside, and stays negative in any sum of such offsets.
struct Taps {
  Value offsets, weights;
};
inline constexpr Extent no_pixel = -4 * core::max_elements;
/// Each tap of one axis with each of another.
Taps crossed(const Taps& a, const Taps& b);
/// [batch, channels, ...] as a matrix with a row for each pixel.
Value pixel_rows(const Value& x);
/// For each point, the weighted sum of the rows that its taps name: [..., columns].
Value blended(const Value& rows, const Taps& taps);
/// The same before the sum: [taps, ..., columns].
Value weighted_rows(const Value& rows, const Taps& taps);

/// Sums a gradient over the axes along which an operand of this shape was broadcast.
Value sum_to(const Value& gradient, const Dims& shape);

/// The inference of an op whose attributes give the `shape` of its result, and perhaps its `dtype`.
template <class P>
void infer_as_stated(Node& node, const Inputs& /*inputs*/) {
  node.shape = node.op.as<P>().shape;
  if constexpr (requires { P{}.dtype; }) node.dtype = node.op.as<P>().dtype;
}
/// The input for a slot that may stay free.
inline Value or_absent(const Value* operand) { return operand ? *operand : Value{}; }
/// Checks the dtype of x, and applies an elementwise op of one operand.
Value apply_unary(const Op& op, const Value& x);
void infer_broadcast(Node& node, const Inputs& inputs);
using Takes = Elementwise::Takes;
using Scalars = Elementwise::Scalars;
/// What the gradient rule of an elementwise op is given: its operands, its result, and the gradient
/// of that.
struct Point {
  const Value &x, &y, &out, &g;
  const Op& op;
};
template <class Rule>
Gradients gradients_at_point(const Backward& b) {
  return {Rule{}({b.inputs[0], b.inputs.all().back(), b.output, b.upstream, b.node.op})};
}
/// The rule of an op whose gradient is zero.
struct Flat {
  Gradients operator()(Point /*point*/) const { return {}; }
};
inline constexpr Flat flat;
/// The definition of an elementwise op. The rule gives a gradient, or one for each operand.
template <class Kind = Unary, class Rule>
constexpr Kind elementwise(const char* name, Takes takes, double (*formula)(Scalars), Rule,
                           Algebra algebra = {}) {
  Kind def{};
  def.name = name;
  def.is_elementwise = def.has_wide_gradient = true;
  def.gradient = gradients_at_point<Rule>;
  def.takes = takes;
  def.formula = formula;
  def.algebra = algebra;
  if constexpr (std::is_same_v<Kind, Binary>) def.arity = 2, def.infer = infer_broadcast;
  return def;
}

/// The number that an option of windows has for a spatial axis, checked.
Extent spatial_option(const Spatial& values, const Value& x, int axis, Extent least,
                      const char* name);
template <class Options>
core::Window window_of(const Options& options, const Spatial& stride, Extent size, const Value& x,
                       int axis) {
  const Spatial after = options.padding_end.value_or(options.padding);
  return {.size = spatial_option(size, x, 0, 1, "window"),
          .stride = spatial_option(stride, x, axis, 1, "stride"),
          .dilation = spatial_option(options.dilation, x, axis, 1, "dilation"),
          .before = spatial_option(options.padding, x, axis, 0, "padding"),
          .after = spatial_option(after, x, axis, 0, "padding")};
}
void check_image(const Value& x);
/// How many places a window takes on a spatial axis. Fails if it takes none.
Extent checked_places(const Value& x, int axis, const core::Window& window, bool ceil_mode);

[[noreturn]] void fail_without_kernel(const Node& node, const Value& x);
/// A node's outputs, computed with its first inputs cast to `wide`.
Outputs widened(const Node& node, const Inputs& inputs, DType wide);
double product_multiplications(const core::Task& task);
/// The longest sum of products that one kernel is given.
inline constexpr Extent longest_sum = 1 << 15;
/// `part(0, count / 2) + part(count / 2, count)`, for a node whose sums have so many `terms`. Fails
/// if they are too short to be why no kernel runs it.
Value sum_of_halves(const Node& node, const Value& x, Extent terms, Extent count,
                    core::FunctionRef<Value(Extent, Extent)> part);
}  // namespace onednnl::ops
