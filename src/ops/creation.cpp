// Ops that make a tensor from numbers.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
template <class T>
T number_as(Term number) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    const bool whole = std::abs(number.real) < 0x1p63 && number.real == std::trunc(number.real);
    const s64 value = number.is_integer ? number.integer
                      : whole           ? static_cast<s64>(number.real)
                                        : 0;
    check((number.is_integer || whole) && value >= Limits::min() && value <= Limits::max(),
          Errc::out_of_range, "{} cannot hold the number {}", core::dtype_of<T>,
          number.is_integer ? core::describe(value) : core::describe(number.real));
    return static_cast<T>(value);
  } else if constexpr (std::is_same_v<T, f64>) {
    return number.real;
  } else {
    return T(static_cast<float>(number.real));
  }
}

Value pair_of(s64 first, s64 second) {
  const s64 both[] = {first, second};
  return core::owned_copy(borrow(DType::s64, both, 2, {2}, {2}));
}

Value advanced(const Value& state, s64 seeds, s64 draws) {
  const core::DeviceScope device{state.device()};
  return state + pair_of(seeds, draws);
}

// Draws f32 or f64 numbers, or 63 random bits as s64, and moves the state on.
Value draw(Value& state, DType dtype, const Dims& shape, bool is_normal = false) {
  if (!state.ok()) core::raise(state.error());
  Value drawn = apply(Random{dtype, shape, is_normal}, {state});
  state = advanced(state, 0, 1);
  return drawn;
}
}  // namespace

constinit const OpDef Iota::def{
    .name = "iota",
    .infer =
        [](Node& node, const Inputs&) {
          node.dtype = node.op.as<Iota>().dtype;
          node.shape = {node.op.as<Iota>().count};
        },
};

constinit const OpDef Random::def{.name = "random", .infer = infer_as_stated<Random>};

Value borrow(DType dtype, const void* elements, Extent count, const Dims& shape,
             const Dims& extents) {
  check_extents(shape, extents);
  check(count == shape.product(), Errc::invalid_shape, "{}{} has {} elements, and {} were given",
        dtype, shape, shape.product(), count);
  return Value::wrap(dtype, shape, core::row_major(shape), elements, count);
}

Value scalar(DType dtype, Term number) {
  Value value = Value::allocate(dtype, {});
  core::with_type(dtype, [&]<class T>(T) {
    const T element = number_as<T>(number);
    core::to_device(value, [&](std::byte* to) { std::memcpy(to, &element, sizeof element); });
  });
  return value;
}

Value value_of(Term term, DType dtype, const Value& like) {
  if (term.tensor) return *term.tensor;
  const core::DeviceScope device{like.device()};
  return scalar(dtype, term);
}

Value filled_like(const Value& like, DType dtype, const Dims& shape, Term number) {
  return broadcast_to(value_of(number, dtype, like), shape);
}

Value full(DType dtype, const Dims& shape, Term number) {
  const Value repeated = broadcast_to(scalar(dtype, number), shape);
  return repeated.graph() ? repeated : core::owned_copy(repeated);
}

Value iota(Extent count, const Value& like) {
  const core::DeviceScope device{like.device()};
  return apply(Iota{DType::s64, count}, {});
}

Value arange(DType dtype, Term start, Term end, Term step) {
  check(dtype != DType::boolean, Errc::invalid_data_type, "boolean is not numeric");
  check(step.real != 0, Errc::invalid_arguments, "the step is 0");
  Iota range{DType::s64};
  double count = std::ceil((end.real - start.real) / step.real);
  if (core::is_floating(dtype)) {
    check(std::isfinite(count) && std::isfinite(step.real), Errc::invalid_arguments,
          "the bounds and the step must be finite");
    range = {.dtype = core::working_type(dtype), .real_start = start.real, .real_step = step.real};
  } else {
    range.start = number_as<s64>(start);
    range.step = number_as<s64>(step);
    __extension__ using Wide = __int128;
    const Wide stride = range.step, span = Wide{number_as<s64>(end)} - range.start;
    const Wide steps = (span + stride + (stride > 0 ? -1 : 1)) / stride;
    count = static_cast<double>(steps);
    if (steps > 0) {
      scalar(dtype, start);
      scalar(dtype, static_cast<s64>(range.start + (steps - 1) * stride));
    }
  }
  check(count <= core::max_elements, Errc::invalid_shape, "{} elements are too many", count);
  range.count = static_cast<Extent>(std::max(count, 0.0));
  return cast(apply(range, {}), dtype);
}

Value random_state(std::uint64_t seed) { return pair_of(static_cast<s64>(seed), 0); }

Value split_state(Value& state) { return draw(state, DType::s64, {2}); }

Value stream_of(const Value& state, std::int64_t stream) { return advanced(state, stream, 0); }

Value dropout(const Value& x, double probability, Value& state) {
  check_floating(x);
  check(probability >= 0 && probability <= 1, Errc::invalid_arguments,
        "the probability {} is not between 0 and 1", probability);
  if (probability == 0) return x;
  const Value kept = greater_equal(draw(state, DType::f32, x.shape()), probability);
  return where(kept, x * (probability < 1 ? 1 / (1 - probability) : 0), 0);
}

Value uniform(Value& state, DType dtype, const Dims& shape, Term low, Term high) {
  if (!core::is_floating(dtype)) {
    const s64 first = number_as<s64>(low), end = number_as<s64>(high);
    s64 range = 0;
    check(first < end && !__builtin_sub_overflow(end, first, &range), Errc::invalid_arguments,
          "from {} to {} is no range of fewer than 2^63 numbers", first, end);
    scalar(dtype, first);
    scalar(dtype, end - 1);
    return cast(remainder(draw(state, DType::s64, shape), range) + first, dtype);
  }
  const double width = high.real - low.real;
  check(width >= 0 && std::isfinite(dtype == DType::f64 ? width : static_cast<float>(width)),
        Errc::invalid_arguments, "from {} to {} is no finite range", low.real, high.real);
  const Value drawn = cast(draw(state, core::working_type(dtype), shape) * width + low.real, dtype);
  // Rounding can reach the open end.
  return where(less(drawn, high), drawn, low);
}

Value normal(Value& state, DType dtype, const Dims& shape, double mean, double deviation) {
  check(core::is_floating(dtype), Errc::invalid_data_type, "{} is not floating", dtype);
  check(deviation >= 0, Errc::invalid_arguments, "the deviation {} is negative", deviation);
  return cast(draw(state, core::working_type(dtype), shape, true) * deviation + mean, dtype);
}
}  // namespace onednnl::ops
