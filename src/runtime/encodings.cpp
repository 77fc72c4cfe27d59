// Encoding and decoding all the weights of a model.
module;
#include "base/standard.hpp"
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

void fail_tensors(Walk values, const Error& error) {
  each_tensor(values, [&](Value& value, const core::TensorType&) { value = Value{error}; });
}

void encode_weights(Walk model, const ops::PrecisionOptions& options) {
  options.check();
  const core::Recording eager{nullptr};
  const core::DeviceScope device{device_for(model)};
  // Tied weights have one digest, and so one encoding.
  std::unordered_map<core::Digest, Value, core::Digest::Hash> by_digest;
  bool is_used = options.precision == Precision::f32, has_large_weight = false;
  each_tensor(model, [&](Value& value, const core::TensorType& type) {
    if (!core::is_floating(type.dtype)) return;
    has_large_weight |= value.ok() && ops::is_worth_encoding(value.shape());
    if (!type.trained) return;
    // Weights that are quantized already are not rounded again.
    if (ops::quantized_parts_of(value)) return;
    const Value weight = ops::parts_of(value) ? value : readable(value);
    const core::Digest digest = ops::identity_of(weight);
    const auto format = ops::format_for(weight.shape(), options.precision, type.table);
    if (!format || (options.ranges && !options.ranges->contains(digest))) return;
    is_used = true;
    if ((*format)->dtype == type.dtype) return;
    const ops::InputRange* range = options.ranges ? &options.ranges->at(digest) : nullptr;
    Value& encoded = by_digest[digest];
    if (!encoded.ok())
      encoded =
          ops::encoded_value(ops::encode(core::transient(weight), *format, range), type.dtype);
    value = encoded;
  });
  core::check(!options.ranges || !by_digest.empty(), Errc::invalid_arguments,
              "the calibration has seen none of this model's weights");
  if (has_large_weight && !is_used) ops::refuse_unused(options.precision);
}

void decode_weights(Walk model, const core::Where& where) {
  each_tensor(model, [&](Value& value, const core::TensorType&) {
    if (!ops::quantized_parts_of(value)) return;
    value = core::attempt({"quantized weight", where}, {},
                          [&] { return value.encoding()->decode(value.dtype(), value.layout()); });
  });
}
}  // namespace onednnl::runtime
