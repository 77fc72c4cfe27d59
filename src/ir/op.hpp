// The primitive ops. This is a header because the Highway kernels, which cannot import, name them.
#pragma once

// clang-format off
#define ONEDNNL_VIEW_OPS(X) X(reshape) X(transpose) X(slice) X(detach) X(broadcast)

#define ONEDNNL_UNARY_OPS(X)                                                                     \
  X(cast) X(neg) X(abs) X(sign) X(sqrt) X(rsqrt) X(reciprocal) X(exp) X(expm1) X(log) X(log1p)   \
  X(round) X(floor) X(ceil) X(trunc) X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh)        \
  X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf) X(relu) X(leaky_relu) X(elu) X(gelu)         \
  X(gelu_tanh) X(sigmoid) X(silu) X(softplus) X(mish) X(hardsigmoid) X(hardswish) X(clamp)       \
  X(bitwise_not)

#define ONEDNNL_BINARY_OPS(X)                                                                    \
  X(add) X(subtract) X(multiply) X(divide) X(floor_divide) X(remainder) X(pow) X(atan2)          \
  X(maximum) X(minimum) X(bitwise_and) X(bitwise_or) X(bitwise_xor)                              \
  X(if_positive) X(gelu_gradient)                                                                \
  X(equal) X(not_equal) X(less) X(less_equal) X(greater) X(greater_equal)

#define ONEDNNL_OTHER_OPS(X)                                                                     \
  X(sum) X(mean) X(prod) X(max) X(min) X(argmax) X(argmin) X(argsort) X(cumsum)                  \
  X(softmax) X(log_softmax) X(layer_norm) X(rms_norm) X(batch_norm) X(group_norm)                \
  X(matmul) X(conv) X(conv_transpose) X(max_pool) X(avg_pool) X(interpolate)                     \
  X(conv_weight_gradient) X(max_unpool) X(max_pick) X(avg_unpool)                                \
  X(concat) X(take) X(gather) X(scatter) X(scatter_add) X(update_slice)                          \
  X(iota) X(random) X(attention) X(attention_gradient) X(recurrent)                              \
  X(encode) X(decode) X(coded_matmul) X(custom)

#define ONEDNNL_OPS(X)                                                                           \
  X(input) X(constant) ONEDNNL_VIEW_OPS(X) ONEDNNL_UNARY_OPS(X) ONEDNNL_BINARY_OPS(X) X(where)   \
  ONEDNNL_OTHER_OPS(X)
// clang-format on

namespace onednnl::core {
enum class Op {
#define ONEDNNL_ENUMERATOR(name) name,
  ONEDNNL_OPS(ONEDNNL_ENUMERATOR)
#undef ONEDNNL_ENUMERATOR
};
}  // namespace onednnl::core
