#include "graphs/generator.hpp"

#include <sstream>

namespace graphs {
namespace {
using namespace reference;
using Names = std::vector<std::string>;

Names split(const std::string& text, char separator) {
  Names words;
  std::istringstream in{text};
  for (std::string word; std::getline(in, word, separator);) words.push_back(word);
  return words;
}

#define ACTIVATION \
  "relu|relu|gelu|gelu_tanh|silu|sigmoid|tanh|clamp|elu|leaky_relu|hardswish|hardsigmoid|mish|abs"
#define ARITHMETIC "add|add|add|multiply|multiply|subtract|divide|maximum|minimum"
#define POST_OP ACTIVATION "|" ARITHMETIC "|" ARITHMETIC
#define PRODUCT "matmul|matmul|linear"

// The chains that oneDNN fuses, or nearly does. Steps are set apart by spaces and choices by bars,
// and an empty choice leaves the step out.
const char* const motifs[] = {
    PRODUCT " " ARITHMETIC " " POST_OP "|||||||| " POST_OP "||||||||||||||||",
    PRODUCT " " POST_OP " " POST_OP " " POST_OP,
    PRODUCT " multiply|divide| add|where| softmax " PRODUCT " swap_axes|reshape|||",
    "matmul multiply|divide add| softmax matmul",
    PRODUCT " silu|gelu|sigmoid multiply " PRODUCT " add|",
    "conv batch_norm|batch_norm| add|add|multiply| relu|" ACTIVATION " max_pool|conv||",
    "conv " POST_OP " " POST_OP " conv|" POST_OP,
    "conv_transpose|interpolate_linear|batch_norm " POST_OP " " POST_OP,
    "max_pool|avg_pool " ARITHMETIC " " POST_OP "||||||||||||||||",
    "max_pool|avg_pool add|multiply add|multiply||",
    "layer_norm|group_norm|rms_norm " ARITHMETIC " " PRODUCT "|" ACTIVATION,
    "sum|mean|max|min|softmax|log_softmax " POST_OP " " POST_OP,
    "transpose|swap_axes|reshape|slice|broadcast_to " PRODUCT "|conv|layer_norm " POST_OP,
    "quantize dequantize " PRODUCT "|conv relu| quantize|",
    POST_OP " " POST_OP " " POST_OP " " POST_OP,
    PRODUCT " less|greater|where|cast cast|where"};

class Generator {
 public:
  explicit Generator(std::uint64_t seed) : draw_(seed) {
    draw_.style.coarse = draw_.chance(0.15);
    draw_.style.full = draw_.chance(0.3);
    draw_.style.empty = draw_.chance(0.02);
    if (draw_.chance(0.2))
      type_ = draw_.pick({Type::bf16, Type::bf16, Type::f16, Type::s32, Type::s64});
    // The usual budget has no room for the channels that Winograd's convolution needs.
    if (seed % 25 != 7) return;
    draw_.style = {};
    type_ = Type::f32;
    const Call call =
        wide_conv(draw_, {1, draw_.between(16, 20), draw_.between(8, 10), draw_.between(8, 10)},
                  draw_.between(16, 20), draw_.chance(0.2));
    current_ = program_.add(call, evaluate(call));
  }

  harness::Program build() {
    while (program_.steps.empty() || (program_.steps.size() < 8 && draw_.chance(0.55))) {
      if (is_floating(type_) && draw_.chance(0.6)) {
        for (const std::string& step :
             split(motifs[draw_.between(0, std::ssize(motifs) - 1)], ' ')) {
          const std::string name = draw_.pick(split(step + "|", '|'));
          if (!name.empty() && !extend(find_op(name))) break;
        }
      } else {
        for (Extent count = draw_.between(1, 3); count > 0; --count) extend(draw_.pick(all_ops()));
      }
      // A fork, or a second root: among constants, that is a branch to fold.
      if (!program_.steps.empty() && draw_.chance(0.3))
        current_ = draw_.chance(0.7) ? draw_.pick(program_.steps).result : -1;
    }
    mark_outputs();
    return program_;
  }

 private:
  /// Applies an op to the current value, if some draw of its other arguments is well conditioned.
  bool extend(const Op& op) {
    // It jumps with the sign of a zero, which no op promises.
    if (op.name == "atan2") return false;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const Extent usual =
          draw_.style.full && draw_.chance(0.7) ? 4 : draw_.pick({0, 1, 2, 2, 3, 3, 3, 4, 4, 5});
      const Extent rank = std::clamp(usual, op.least_rank, op.most_rank);
      std::optional<Call> call =
          draw_call(draw_, op,
                    current_ >= 0 ? program_.values[current_]
                                  : draw_.array(type_, draw_.shape(rank), op.low, op.high));
      if (!call) continue;
      for (Array& input : call->inputs) reuse(input);
      const Array result = op.evaluate(*call);
      const bool halves = has_halves_ ||
                          std::ranges::count(call->inputs, Type::bf16, &Array::type) +
                                  std::ranges::count(call->inputs, Type::f16, &Array::type) >
                              0 ||
                          result.type == Type::bf16 || result.type == Type::f16;
      if (!is_sharp(result, halves ? 0.05 : 1e-3) || result.rank() > 7 ||
          std::ssize(result.values) > 3 * draw_.budget())
        continue;
      if (result.values.empty() && !draw_.style.empty) continue;
      has_halves_ = halves;
      current_ = program_.add(*call, result);
      return true;
    }
    return false;
  }

  /// Sometimes replaces a fresh operand by an earlier value, which makes residuals and `x * x`.
  /// Integers stay, because they may be indices or divisors.
  void reuse(Array& input) {
    if (input.id >= 0 || input.form != Array::Form::tensor ||
        !(is_floating(input.type) || input.type == Type::boolean) || !draw_.chance(0.5))
      return;
    std::vector<int> alike;
    for (const Array& value : program_.values)
      if (value.type == input.type && value.shape == input.shape) alike.push_back(value.id);
    if (!alike.empty()) input = program_.values[draw_.pick(alike)];
  }

  /// Each result that nothing uses, and a few that something does, which must survive fusion.
  void mark_outputs() {
    std::vector<bool> used(program_.values.size());
    for (const auto& step : program_.steps)
      for (const Array& input : step.call.inputs)
        if (input.id >= 0) used[input.id] = true;
    for (const auto& step : program_.steps)
      if (!used[step.result] || draw_.chance(0.08)) program_.outputs.push_back(step.result);
    if (draw_.chance(0.05)) program_.outputs.push_back(draw_.pick(program_.values).id);
  }

  Draw draw_;
  Type type_ = Type::f32;
  harness::Program program_;
  int current_ = -1;
  bool has_halves_ = false;
};
}  // namespace

Call wide_conv(Draw& draw, const Shape& input, Extent outputs, bool transposed) {
  const double bound = 0.5 / std::sqrt(static_cast<double>(input[1]));
  Call call{
      transposed ? "conv_transpose" : "conv",
      {draw.array(Type::f32, input),
       draw.array(Type::f32,
                  transposed ? Shape{input[1], outputs, 3, 3} : Shape{outputs, input[1], 3, 3},
                  -bound, bound),
       draw.maybe(draw.array(Type::f32, {outputs}, -1, 1))}};
  for (const char* name : {"stride", "dilation"}) call.options.set(name, Index{1, 1});
  for (const char* name : {"padding", "padding_end"})
    call.options.set(
        name, Index{draw.pick({1, 1, transposed ? 2 : 0}), draw.pick({1, 1, transposed ? 2 : 0})});
  call.options.set("output_padding", Index{0, 0});
  call.options.set("groups", 1);
  return call;
}

harness::Program generate(std::uint64_t seed) { return Generator{seed}.build(); }
}  // namespace graphs
