// The weights of a quantized model, and calibration.
module;
#include <cstring>
#include <memory>
#include <unordered_map>
#include <utility>
module onednnl.runtime;

namespace onednnl::runtime {
namespace {
using Visit = core::FunctionRef<void(Value&, const core::TensorType&)>;

void each_tensor(Walk walk, Visit visit) {
  struct Visitor final : core::Walker {
    explicit Visitor(Visit each) : visit(each) {}
    void tensor(Value& value, const core::TensorType& type, const core::FieldId& /*id*/) override {
      visit(value, type);
    }
    Visit visit;
  } visitor{visit};
  walk(visitor);
}
}  // namespace

void check_tensors(Walk values) {
  each_tensor(values, [](Value& value, const core::TensorType&) {
    if (!value.ok()) core::raise(value.error());
  });
}

Encodings::Encodings(Walk model, const ops::PrecisionOptions& options) {
  options.check();
  const core::Recording eager{nullptr};
  // Tied weights have one digest, and so one encoding.
  std::unordered_map<core::Digest, Value, core::Digest::Hash> stand_ins;
  bool applies = options.precision == Precision::f32, passes_over = false;
  each_tensor(model, [&](Value& value, const core::TensorType& type) {
    if (!core::is_floating(type.dtype)) return;
    passes_over |= value.ok() && ops::is_sizeable(value.shape());
    if (!type.trained) return;
    const Value weight = readable(value);
    const core::Digest digest = core::digest_of(weight);
    const Precision precision = ops::precision_for(weight.shape(), options.precision, type.table);
    if (precision == Precision::f32 || (options.ranges && !options.ranges->contains(digest)))
      return;
    applies = true;
    if (precision == Precision::bf16 && type.dtype == core::DType::bf16) return;
    Value& stand_in = stand_ins[digest];
    if (!stand_in.ok())
      stand_in = add(ops::encode(core::transient(weight), precision,
                                 options.ranges ? &options.ranges->at(digest) : nullptr),
                     weight.shape());
    value = {type.dtype, stand_in.layout(), stand_in.buffer()};
  });
  core::check(!options.ranges || !stand_ins.empty(), Errc::invalid_arguments,
              "the calibration has seen none of this model's weights");
  if (passes_over && !applies) ops::refuse_idle(options.precision);
}

Value Encodings::add(ops::Encoded encoded, const core::Dims& shape) {
  // These bytes are a NaN in every floating dtype.
  const Value number = Value::allocate(core::DType::f64, {});
  core::to_device(number, [](std::byte* bytes) { std::memset(bytes, 0xff, sizeof(f64)); });
  weights_.emplace(number.buffer(), std::move(encoded));
  return {core::DType::f32, {shape, core::Dims::filled(shape.rank(), 0)}, number.buffer()};
}

const ops::Encoded* Encodings::find(const Value& value) const {
  const auto found = value.ok() ? weights_.find(value.buffer()) : weights_.end();
  return found == weights_.end() ? nullptr : &found->second;
}

void Encodings::decode(Walk model, const core::Where& where) const {
  each_tensor(model, [&](Value& value, const core::TensorType&) {
    const ops::Encoded* encoded = find(value);
    if (!encoded) return;
    value = core::attempt({"quantized weight", where}, {}, [&] {
      ops::check_extents(encoded->shape, value.shape());
      return ops::cast(ops::decode(*encoded), value.dtype());
    });
  });
}
}  // namespace onednnl::runtime
