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

/// What a convolution's kernel takes in.
const char* const epilogue = "batch_norm|| add||| relu|relu|relu|" ACTIVATION "||||||||";

class Generator {
 public:
  Generator(std::uint64_t seed, Data data) : draw_(seed) {
    // The usual budget has no room for the channels that Winograd's convolution and the lower
    // precisions need, and few of its convolutions have groups. So some graphs start with those.
    const bool any = data == Data::any, wide = seed % 25 == 7 || (any && seed % 25 == 19),
               grouped = seed % 25 == 3, narrow = any && seed % 25 % 10 == 1;
    if (narrow) program_.precision = static_cast<Precision>(1 + seed / 25 % 4);
    if (const double odds = wide || grouped ? 0.3 : 0.15; any) {
      non_finite_ = draw_.chance(odds + 0.1) && program_.precision != Precision::static_int8;
      zeros_ = draw_.chance(narrow ? 0.5 : odds);
      far_apart_ = draw_.chance(odds);
      integers_ = draw_.chance(odds - 0.05);
    }
    if (any && seed % 25 % 10 == 3 && !grouped) {
      branch_and_join();
      return;
    }
    if (wide || grouped || narrow) {
      const bool convolves =
          program_.precision == Precision::bf16 || program_.precision == Precision::static_int8;
      while (!join(wide                                          ? wide_head()
                   : grouped || (convolves && draw_.chance(0.5)) ? conv_head(grouped)
                                                                 : product_head(),
                   100)) {
      }
      if (has_conv_) follow(epilogue);
      return;
    }
    draw_.style.coarse = draw_.chance(0.15);
    draw_.style.full = draw_.chance(0.3);
    draw_.style.empty = draw_.chance(0.02);
    if (draw_.chance(0.25))
      type_ = draw_.pick(
          {Type::bf16, Type::bf16, Type::f16, Type::f64, Type::f64, Type::s32, Type::s64});
  }

  harness::Program build() {
    while (program_.steps.empty() || (program_.steps.size() < 8 && draw_.chance(0.55))) {
      if (is_floating(type_) && draw_.chance(0.6)) {
        follow(motifs[draw_.between(0, std::ssize(motifs) - 1)]);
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
  Call wide_head() {
    if (draw_.chance(0.5)) return other_wide_head();
    return wide_conv(draw_, {1, draw_.between(16, 20), draw_.between(8, 10), draw_.between(8, 10)},
                     draw_.between(16, 20), draw_.chance(0.2));
  }

  /// On one, two or three axes, with other windows and with dilations.
  Call other_wide_head() {
    const bool transposed = draw_.chance(0.2);
    const Extent axes = draw_.between(1, 3), inputs = draw_.between(16, 19),
                 outputs = draw_.between(16, 18);
    Shape image{1, inputs}, filters = transposed ? Shape{inputs, outputs} : Shape{outputs, inputs};
    Index strides, dilations, before, after;
    for (Extent axis = 0; axis < axes; ++axis) {
      const Extent size = draw_.between(axis + 1 < axes ? 1 : 2, axes == 1   ? 11
                                                                 : axes == 2 ? 5
                                                                             : 3);
      const Extent dilation = draw_.between(1, 4 - axes), reach = (size - 1) * dilation;
      filters.push_back(size);
      image.push_back(reach + draw_.between(1, axes == 1 ? 20 : axes == 2 ? 4 : 2));
      strides.push_back(draw_.chance(0.15) ? 2 : 1);
      dilations.push_back(dilation);
      for (Index* side : {&before, &after})
        side->push_back(draw_.between(0, reach / 2 + !transposed));
    }
    Call call{transposed ? "conv_transpose" : "conv",
              {draw_.array(Type::f32, image), draw_.array(Type::f32, filters, -0.1, 0.1),
               draw_.maybe(draw_.array(Type::f32, {outputs}, -1, 1))}};
    call.options.set("stride", strides);
    call.options.set("dilation", dilations);
    call.options.set("padding", before);
    call.options.set("padding_end", after);
    call.options.set("output_padding", Index(axes, 0));
    call.options.set("groups", 1);
    return call;
  }

  /// Branches that keep the size of an image, and concats of them along the channels, as in
  /// Inception, DenseNet and U-Net. Their producers then write, and others read, parts of arrays.
  void branch_and_join() {
    const bool wide = draw_.chance(0.15);
    const Shape shape = wide ? Shape{1, 16, 8, 8}
                             : Shape{draw_.between(1, 2), draw_.between(1, 8), draw_.between(1, 4),
                                     draw_.between(1, 4)};
    while (!join(same_size_conv(draw_.array(Type::f32, shape)), 100)) {
    }
    std::vector images{program_.steps[0].call.x().id, current_};
    Call joined{"concat", {}};
    joined.options.set("axis", 1);
    for (Extent count = draw_.between(3, 9); count > 0; --count) {
      const auto recent = [&] {
        return program_.values[draw_.chance(0.4) ? images.back() : draw_.pick(images)];
      };
      if (count == 1 || draw_.chance(0.35)) {
        // Some extend the last list of parts.
        if (draw_.chance(0.7) || joined.inputs.empty()) joined.inputs = {recent()};
        if (draw_.chance(0.4)) joined.inputs.push_back(recent());
        joined.inputs.push_back(program_.values[images.back()]);
        if (!join(joined, 100)) continue;
      } else if (draw_.chance(0.7)) {
        current_ = recent().id;
        if (draw_.chance(0.3)) follow(ACTIVATION);
        if (!join(same_size_conv(program_.values[current_]), 100)) continue;
        follow(epilogue);
      } else if (draw_.chance(0.5)) {
        Call pool{draw_.pick({"max_pool", "avg_pool"}), {recent()}};
        pool.options.set("window", Index{3, 3});
        pool.options.set("ceil_mode", false);
        pool.options.set("count_include_pad", true);
        if (!join(keeping_size(pool, 3), 100)) continue;
      } else {
        current_ = recent().id;
        follow(POST_OP);
      }
      if (const Shape& made = program_.values[current_].shape;
          made.size() == 4 && with(made, 1, shape[1]) == shape)
        images.push_back(current_);
    }
  }

  static Call keeping_size(Call call, Extent window) {
    for (const char* name : {"stride", "dilation"}) call.options.set(name, Index{1, 1});
    for (const char* name : {"padding", "padding_end"})
      call.options.set(name, Index{window / 2, window / 2});
    return call;
  }

  Call same_size_conv(const Array& x) {
    const bool depthwise = draw_.chance(0.15);
    const Extent window = draw_.pick({1, 3}), inputs = depthwise ? 1 : x.shape[1];
    const Extent outputs = depthwise         ? x.shape[1]
                           : x.shape[2] >= 8 ? draw_.between(16, 18)
                                             : draw_.pick({1, 3, 4, 8, 16, 17, 33});
    const double bound = 1 / std::sqrt(static_cast<double>(inputs * window * window));
    Call call{"conv",
              {x, draw_.array(Type::f32, {outputs, inputs, window, window}, -bound, bound),
               draw_.maybe(draw_.array(Type::f32, {outputs}, -1, 1))}};
    const Extent groups = x.shape[1] / inputs;
    call.options.set("groups", groups);
    return keeping_size(call, window);
  }

  Call conv_head(bool grouped) {
    while (true) {
      const Shape shape{draw_.between(1, 2), draw_.pick({8, 12, 16, 32}), draw_.between(2, 6),
                        draw_.between(2, 6)};
      const std::optional<Call> call =
          draw_call(draw_, find_op("conv"), draw_.array(Type::f32, shape));
      if (call && (!grouped || call->options.integer("groups") > 1)) return *call;
    }
  }

  /// The bound of weights that are rounded to a few bits is wide, so most are ones that need not
  /// be.
  Call product_head() {
    const Extent rows = draw_.pick({1, 1, 2, 7, 33}), outputs = draw_.between(1, 35),
                 inputs = draw_.pick({32, 64, 128, 256}) + draw_.pick({0, 0, 1, 6});
    const bool coded =
        program_.precision == Precision::int8 || program_.precision == Precision::int4;
    const Array x =
        draw_.array(Type::f32, {rows, rows > 7 ? std::min<Extent>(inputs, 70) : inputs});
    const Shape shape{outputs, x.shape[1]};
    const Array weight = coded && draw_.chance(0.7)
                             ? codable_weights(draw_, shape, program_.precision)
                             : draw_.array(Type::f32, shape, -0.125, 0.125);
    if (draw_.chance(0.7))
      return {"linear", {x, weight, draw_.maybe(draw_.array(Type::f32, {outputs}, -1, 1))}};
    return {"matmul", {x, copied(Type::f32, {shape[1], outputs}, [&](const Index& i) {
                         return weight[{i[1], i[0]}];
                       })}};
  }

  void follow(const std::string& motif) {
    for (const std::string& step : split(motif, ' ')) {
      const std::string name = draw_.pick(split(step + "|", '|'));
      if (!name.empty() && !extend(find_op(name))) break;
    }
  }

  /// Applies an op to the current value, if some draw of its other arguments is well conditioned.
  bool extend(const Op& op) {
    // It jumps with the sign of a zero, which no op promises.
    if (op.name == "atan2") return false;
    // A precision is for f32 models.
    if (op.name == "cast" && program_.precision != Precision::f32) return false;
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
      if (join(*call, program_.precision == Precision::f32 ? 1e-3 : 0.25)) return true;
    }
    return false;
  }

  /// Adds the call if no bound of its result is above `share` of the largest value.
  bool join(Call call, double share) {
    const bool anywhere = find_op(call.op).special != Special::first_input;
    for (Array& input : call.inputs) {
      const bool first = &input == &call.x();
      if (first || !call.op.ends_with("quantize")) vary(input, first, first || anywhere);
      if (!first && !anywhere && !is_finite(input)) return false;
    }
    const std::optional<Array> result = evaluate(call, program_.precision, has_conv_);
    if (!result) return false;
    const auto is_half = [](const Array& a) { return a.type == Type::bf16 || a.type == Type::f16; };
    const bool halves =
        has_halves_ || std::ranges::any_of(call.inputs, is_half) || is_half(*result);
    if (!is_sharp(*result, halves ? std::max(share, 0.05) : share,
                  far_apart_ || integers_ ? 1e10 : 1e4) ||
        result->rank() > 7 || std::ssize(result->values) > 3 * draw_.budget())
      return false;
    if (result->values.empty() && !draw_.style.empty) return false;
    if (!is_finite(*result) && (!non_finite_ || turns_on_a_zero(call))) return false;
    has_halves_ = halves;
    has_conv_ |= call.op == "conv";
    current_ = program_.add(call, *result);
    return true;
  }

  /// Gives a fresh operand the kinds of value that this graph is about.
  void vary(Array& input, bool first, bool may_be_non_finite) {
    if (input.id >= 0 || !input.present() || !is_floating(input.type)) return;
    const double odds = first ? 0.9 : 0.15;
    if (integers_ && draw_.chance(0.8)) draw_.make_integers(input);
    if (far_apart_ && draw_.chance(odds)) draw_.spread(input);
    if (zeros_ && draw_.chance(odds)) draw_.fill_region(input, 0);
    if (!non_finite_ || !may_be_non_finite || !draw_.chance(odds)) return;
    if (draw_.chance(0.2))
      draw_.fill_region(input, draw_.pick({not_a_number, infinity, -infinity}));
    else
      draw_.spoil(input, false);
  }

  /// Whether an infinity could take its sign from a computed zero, whose sign no op promises.
  static bool turns_on_a_zero(const Call& call) {
    const bool divides = call.op.ends_with("divide") || call.op == "reciprocal" ||
                         call.op == "rsqrt" || call.op == "pow";
    const Array& divisor = call.op == "pow" ? call.x() : call.inputs.back();
    return divides && divisor.id >= 0 && std::ranges::count(divisor.values, 0, &Number::value) > 0;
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
  bool has_halves_ = false, has_conv_ = false;
  bool non_finite_ = false, zeros_ = false, far_apart_ = false, integers_ = false;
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

harness::Program generate(std::uint64_t seed, Data data) { return Generator{seed, data}.build(); }
}  // namespace graphs
