// Importers of the random ops. The state of the generator is their last operand.
module;
#include <bit>

#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
DType stated_dtype(In n, DType otherwise) {
  return n.attribute("dtype") ? checked_dtype(n.integer("dtype", 0)) : otherwise;
}

template <bool is_normal, bool is_like>
Value random_numbers(In n) {
  const DType dtype = stated_dtype(n, is_like ? n.declared_type(0) : DType::f32);
  check(core::is_floating(dtype), Errc::invalid_data_type, "{} is not floating", dtype);
  const Dims shape = is_like ? n[0].shape() : dims_of(n.integers("shape"));
  Value state = n.operands().back();
  return is_normal ? ops::normal(state, dtype, shape, n.real("mean", 0), n.real("scale", 1))
                   : ops::uniform(state, dtype, shape, n.real("low", 0), n.real("high", 1));
}

Value bernoulli(In n) {
  Value state = n[1];
  return ops::cast(ops::less(ops::uniform(state, n[0].dtype(), n[0].shape(), 0, 1), n[0]),
                   stated_dtype(n, n.declared_type(0)));
}

/// A sample is the number of classes whose running share is at most a uniform number.
Value multinomial(In n) {
  const Dims& shape = n.ranked(0, 2, 2).shape();
  Value state = n[1];
  const Value running = ops::cumsum(ops::softmax(ops::cast(n[0], DType::f64), 1), 1);
  const Value shares = ops::unsqueeze(running / ops::slice(running, 1, shape[1] - 1, shape[1]), 1);
  const Value drawn =
      ops::uniform(state, DType::f64, {shape[0], n.sizes("sample_size", 1, 1)[0], 1}, 0, 1);
  return ops::cast(ops::reduce(Reducer::sum, ops::less_equal(shares, drawn), {2}, false),
                   stated_dtype(n, DType::s32));
}

constexpr Importer random_table[] = {
    {"Bernoulli", bernoulli},
    {"Multinomial", multinomial},
    {"RandomNormal", random_numbers<true, false>},
    {"RandomNormalLike", random_numbers<true, true>},
    {"RandomUniform", random_numbers<false, false>},
    {"RandomUniformLike", random_numbers<false, true>},
};
}  // namespace

void make_noise(const Flow& flow) {
  Run& run = flow.frame.run;
  check(run.number >= 0, Errc::unimplemented,
        "a model that draws random numbers cannot be a part of another function, whose plan would "
        "repeat them");
  // A generator is a seed and a count, and each draw of each call has its own count.
  const auto own =
      std::bit_cast<std::uint32_t>(static_cast<float>(flow.attributes().real("seed", 0)));
  const std::uint64_t seed = run.options.settings.seed ^ own * 0x9E3779B97F4A7C15;
  const Extent state[] = {static_cast<Extent>(seed), (run.number << 28) + run.draws++};
  flow.give(0, as_given(tensor_of(state, {2})));
}

std::span<const Importer> random_importers() { return random_table; }
}  // namespace onednnl::importer
