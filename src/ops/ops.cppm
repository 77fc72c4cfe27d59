// The untyped ops. Each takes values that are `ok`, checks them, and throws an `Error` on a fault.
// Axes may be negative. A null pointer is an absent optional operand.
module;
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>
export module onednnl.ops;
export import :options;
export import :precision;
import onednnl.core;

export namespace onednnl::ops {
using core::Dims;
using core::DType;
using core::Node;
using core::Op;
using core::Value;

/// An operand that is a tensor or a plain number. It refers to its tensor.
struct Term {
  const Value* tensor = nullptr;
  double real = 0;
  std::int64_t integer = 0;
  bool is_integer = false;

  Term(const Value& value) : tensor(&value) {}
  Term(double number) : real(number) {}
  template <std::integral T>
  Term(T number)
      : real(static_cast<double>(number)),
        integer(static_cast<std::int64_t>(number)),
        is_integer(std::is_signed_v<T> || integer >= 0) {}
};

// emit.cpp
/// Records a node whose dtype and shape are filled in, or runs it at once.
Value emit(const Node& node, std::span<const Value> inputs);
/// The same result from simpler ops, for a node that no back end runs whole.
Value decompose(const Node& node, std::span<const Value> inputs);

// gradient.cpp
/// A recorded node, and the gradient of its result.
struct Backward {
  Node node;
  std::span<const Value> inputs;  ///< With a vector here, g++ 16.2 cannot read some importers.
  Value output;
  Value upstream;
};
/// The gradients of a node's first inputs. One that is empty or left out is zero by definition.
using Gradients = std::vector<Value>;
/// Whether the node is to be differentiated as its decomposition.
bool has_gradient_by_parts(const Node& node);
/// Fails if the op has no rule.
Gradients gradients(Backward backward);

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

// elementwise.cpp
Value unary(Op op, const Value& x, double alpha = 0, double beta = 0);
Value binary(Op op, Term a, Term b);
Value where(const Value& condition, Term a, Term b);
Value cast(const Value& x, DType dtype);
Value clamp(const Value& x, Term low, Term high);
Value square(const Value& x);
Value is_nan(const Value& x);
Value is_inf(const Value& x);
Value is_finite(const Value& x);
Value prelu(const Value& x, const Value& slope);
Value quantize(const Value& x, DType dtype, Term scale, Term zero_point);
Value dequantize(const Value& x, Term scale, Term zero_point);

// shaping.cpp
/// Fails unless `shape` agrees with `extents`, which has `dyn` in places.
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
/// `op` is `scatter` or `scatter_add`.
Value scatter(Op op, const Value& x, int axis, const Value& indices, const Value& source);
Value update_slice(const Value& x, int axis, const Value& part, Term at);

// reductions.cpp. An empty list of axes means all of them.
/// `op` is one of `sum`, `mean`, `prod`, `max` and `min`.
Value reduce(Op op, const Value& x, const Dims& axes, bool keep);
/// `op` is `max` for "any" and `min` for "all".
Value quantify(Op op, const Value& x, const Dims& axes, bool keep);
Value variance(const Value& x, const Dims& axes, bool keep, double correction);
Value deviation(const Value& x, const Dims& axes, bool keep, double correction);
/// `order` is 1 or 2.
Value norm(int order, const Value& x, const Dims& axes, bool keep);
Value logsumexp(const Value& x, const Dims& axes, bool keep);
/// `op` is `argmax` or `argmin`, over one axis or the flattened tensor.
Value arg_extreme(Op op, const Value& x, const Dims& axes, bool keep);
/// The indices of the first `count` elements in sorted order.
Value argsort(const Value& x, int axis, Extent count, bool descending);
Value cumsum(const Value& x, int axis);

// norms.cpp
/// `op` is `softmax` or `log_softmax`.
Value softmax(Op op, const Value& x, int axis);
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
/// A batch norm as `x * scale + shift`, in the working type, from the inputs of its node.
struct Affine {
  Value scale;
  Value shift;
};
Affine batch_norm_affine(std::span<const Value> inputs, double eps);

// products.cpp
Value matmul(const Value& a, const Value& b);
Value linear(const Value& x, const Value& weight, const Value* bias);
/// The scale defaults to 1 / sqrt(depth).
Value attention(const Value& q, const Value& k, const Value& v, const Value* mask,
                const Value* key_length, bool causal, const double* scale);
/// Attention as ONNX files spell it out. Where the booleans `counted` are false, `added` is the
/// whole score. A query whose scores are all -infinity gives `blind`.
Value attention_with_fills(const Value& q, const Value& k, const Value& v, const Value* added,
                           const Value* counted, bool causal, double scale, double blind);

// losses.cpp
Value cross_entropy(const Value& logits, const Value& labels, const CrossEntropyOptions& options,
                    Reduction reduction);
enum class Loss { binary_cross_entropy, squared, absolute, huber };
Value loss(Loss kind, const Value& x, const Value& target, double delta, Reduction reduction);

// transformer.cpp
Value split_heads(const Value& x, Extent heads);
Value rotary_frequencies(Extent depth, double base);
Value rotary(const Value& x, const Value& frequencies, Term position);

// spatial.cpp
/// Unlike the typed op, it also takes s64, exactly.
Value conv(const Value& x, const Value& weight, const Value* bias, const ConvOptions& options);
Value conv_transpose(const Value& x, const Value& weight, const Value* bias,
                     const ConvTransposeOptions& options);
/// `op` is `max_pool` or `avg_pool`.
Value pool(Op op, const Value& x, const PoolOptions& options);
Value adaptive_pool(Op op, const Value& x, const Spatial& size);
Value interpolate(const Value& x, const Spatial& size, const InterpolateOptions& options);

// recurrent.cpp
/// One layer in one direction, with PyTorch's weights. `x` is [steps, batch, inputs], `h` is
/// [batch, hidden], and `extra` is an LSTM's c or an AUGRU's attention [steps, batch]. The result
/// holds h after each step, then the last h, and for an LSTM the last c.
Value recurrent(core::Cell cell, const Value& x, const Value& h, const Value* extra,
                const Value& weight_ih, const Value& weight_hh, const Value* bias_ih,
                const Value* bias_hh, bool reverse);

// emit.cpp
Value custom(const std::shared_ptr<const core::CustomOp>& op, DType dtype, const Dims& shape,
             std::span<const Value> inputs);
std::uint64_t next_custom_serial();
/// What a user's rule gave for an operand, checked.
Value custom_gradient(const Value& given, const Value& operand);
/// The axis counted from the start. Fails if it is out of range.
int checked_axis(Extent axis, int rank);

// Shorthand for compositions, here and in the passes.
inline Value emit(const Node& node, std::initializer_list<Value> inputs) {
  return emit(node, std::span{inputs.begin(), inputs.size()});
}
inline Value concat(std::initializer_list<Value> parts, int axis) {
  return concat(std::span{parts.begin(), parts.size()}, axis);
}
inline Value operator+(Term a, Term b) { return binary(Op::add, a, b); }
inline Value operator-(Term a, Term b) { return binary(Op::subtract, a, b); }
inline Value operator*(Term a, Term b) { return binary(Op::multiply, a, b); }
inline Value operator/(Term a, Term b) { return binary(Op::divide, a, b); }
}  // namespace onednnl::ops

// Shared by the files of this module alone.
namespace onednnl::ops {
using core::check;
using core::fail;
namespace rules = core::rules;

/// The inferred shape. Fails with the broken rule and the two operands.
Dims checked(const rules::Inferred& inferred, const Value& a, const Value& b);
void check_same_dtype(const Value& a, const Value& b);
void check_floating(const Value& x);
void check_numeric(const Value& x);
void check_rank(const Value& x, int least, int most, std::string_view role = "the input");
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

/// Sums a gradient over the axes along which an operand of this shape was broadcast.
Value sum_to(const Value& gradient, const Dims& shape);
/// The gradient of `take`, for an operand of the shape of `like`.
Value untake(const Value& gradient, int axis, const Value& indices, const Value& like);

Gradients attention_gradients(const Backward& b);
Gradients elementwise_gradients(const Backward& b);
Gradients indexing_gradients(const Backward& b);
Gradients matmul_gradients(const Backward& b);
Gradients norm_gradients(const Backward& b);
Gradients reduction_gradients(const Backward& b);
Gradients shaping_gradients(const Backward& b);
Gradients spatial_gradients(const Backward& b);

[[noreturn]] void fail_without_kernel(const Node& node, const Value& x);
/// `part(0, count / 2) + part(count / 2, count)`.
Value sum_of_halves(Extent count, core::FunctionRef<Value(Extent, Extent)> part);
Value decompose_attention_gradient(const Node& node, std::span<const Value> inputs);
Value decompose_batch_norm(const Node& node, std::span<const Value> inputs);
Value decompose_conv(const Node& node, std::span<const Value> inputs);
Value decompose_conv_transpose(const Node& node, std::span<const Value> inputs);
Value decompose_decode(const Node& node, std::span<const Value> inputs);
Value decompose_group_norm(const Node& node, std::span<const Value> inputs);
Value decompose_interpolate(const Node& node, std::span<const Value> inputs);
Value decompose_layer_norm(const Node& node, std::span<const Value> inputs);
Value decompose_matmul(const Node& node, std::span<const Value> inputs);
Value decompose_mean(const Node& node, std::span<const Value> inputs);
Value decompose_recurrent(const Node& node, std::span<const Value> inputs);
Value decompose_scatter_add(const Node& node, std::span<const Value> inputs);
Value decompose_softmax(const Node& node, std::span<const Value> inputs);
Value decompose_weight_gradient(const Node& node, std::span<const Value> inputs);
}  // namespace onednnl::ops
