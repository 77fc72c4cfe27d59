// Convolutions, their weights' gradients and attention from cuDNN: each a graph of one operation,
// through the backend interface.
module;
#include <cudnn.h>

#include <mutex>

#include "base/standard.hpp"
module onednnl.cuda;
import onednnl.ops;
#include "devices/cuda/cudnn.hpp"

namespace onednnl::cuda {
namespace {
using core::Dims;
using core::DType;
using generated::LibraryCall;
using generated::LibraryOffer;

/// One of the backend's descriptors. It keeps those that it refers to.
class Backend {
 public:
  explicit Backend(cudnnBackendDescriptorType_t kind) {
    cudnnBackendDescriptor_t made = nullptr;
    dnn().must(dnn().BackendCreateDescriptor(kind, &made));
    handle_ = {made, dnn().BackendDestroyDescriptor};
  }

  cudnnBackendDescriptor_t handle() const { return handle_.get(); }

  template <class T>
  Backend& set_all(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   std::span<const T> values) {
    dnn().must(dnn().BackendSetAttribute(handle(), name, type, std::ssize(values),
                                         static_cast<const void*>(values.data())));
    return *this;
  }
  template <class T>
  Backend& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set_all<T>(name, type, {&value, 1});
  }
  Backend& set(cudnnBackendAttributeName_t name, const Dims& values) {
    return set_all<Extent>(name, CUDNN_TYPE_INT64, {values.begin(), values.end()});
  }
  Backend& set(cudnnBackendAttributeName_t name, const Backend& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.handle());
  }
  Backend& finish() {
    dnn().must(dnn().BackendFinalize(handle()));
    return *this;
  }

  /// Fills the front of `values`, and returns that.
  template <class T>
  std::span<T> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   std::span<T> values) const {
    std::int64_t count = 0;
    dnn().must(dnn().BackendGetAttribute(handle(), name, type, std::ssize(values), &count,
                                         static_cast<void*>(values.data())));
    return values.first(std::min<std::size_t>(count, values.size()));
  }
  std::vector<Backend> get(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t kind,
                           int most) const {
    std::vector<Backend> parts;
    std::vector<cudnnBackendDescriptor_t> handles;
    while (std::ssize(parts) < most) handles.push_back(parts.emplace_back(kind).handle());
    const auto filled = get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span{handles});
    parts.erase(parts.begin() + std::ssize(filled), parts.end());
    return parts;
  }

 private:
  std::vector<Backend> parts_;
  std::shared_ptr<void> handle_;
};

/// An operation's tensors have the ids 1, 2 and so on: its operands, its result, and its factor.
struct Operation {
  const char* name;
  core::Op op;
  DType dtype;
  std::vector<core::Layout> tensors;
  bool in_tf32, is_deterministic;

  core::Digest digest() const {
    core::Digest key;
    op.add_to(key.add(dtype, in_tf32, is_deterministic));
    for (const core::Layout& tensor : tensors) key.add(tensor);
    return key;
  }

  static Backend unfinished_tensor(Extent id, DType type, const core::Layout& layout) {
    return Backend{CUDNN_BACKEND_TENSOR_DESCRIPTOR}
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, dnn_type(type))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Dims{id})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Dims{generated::library_alignment});
  }
  Backend tensor(int position) const {
    core::Layout layout = tensors[position];
    if (layout.shape.rank() == 3) {  // One spatial axis is given as the second of two.
      layout.strides = layout.strides.inserted(2, layout.strides[0]);
      layout.shape = layout.shape.inserted(2, 1);
    }
    return unfinished_tensor(position + 1, dtype, layout).finish();
  }

  Backend windows(const ops::Windows& given) const {
    const int axes = tensors[0].shape.rank() - 2;
    const auto each = [&](Extent core::Window::* field) {
      Dims values = axes == 1 ? Dims{core::Window{}.*field} : Dims{};
      for (int axis = 0; axis < axes; ++axis) values.push_back(given[axis].*field);
      return values;
    };
    return Backend{CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR}
        .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Dims{std::max(axes, 2)})
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, each(&core::Window::before))
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, each(&core::Window::after))
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, each(&core::Window::dilation))
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, each(&core::Window::stride))
        .finish();
  }

  Backend describe() const {
    if (const auto* conv = op.get_if<ops::Conv>())
      return Backend{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR}
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor(0))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor(1))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensor(2))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, windows(conv->windows))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
          .finish();
    if (const auto* gradient = op.get_if<ops::ConvWeightGradient>())
      return Backend{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR}
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, tensor(0))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, tensor(1))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, tensor(2))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, windows(gradient->windows))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, CUDNN_TYPE_FLOAT, 0.0F)
          .finish();
    const Dims ones = Dims::filled(4, 1);
    return Backend{CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR}
        .set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, tensor(0))
        .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, tensor(1))
        .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, tensor(2))
        .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, tensor(3))
        .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
             unfinished_tensor(5, DType::f32, {ones, ones})
                 .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                 .finish())
        .finish();
  }

  /// Whether an engine's arithmetic is as good as was asked for. Tensor cores take f32 as TF32.
  bool accepts(cudnnBackendNumericalNote_t note) const {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return dtype != DType::f32 || in_tf32;
    if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) return !is_deterministic;
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
  }
};

/// The most scratch memory that a plan may ask for.
constexpr Extent max_plan_workspace = Extent{1} << 30;
constexpr int max_engines = 64, max_plans = 1024;

class Networks final : public generated::Library {
 public:
  explicit Networks(const Queue& queue) : queue_(&queue) {
    cudnnHandle_t made = nullptr;
    dnn().must(dnn().Create(&made));
    handle_ = {made, dnn().Destroy};
  }
  explicit Networks(const std::string& properties)
      : properties_(Backend{CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR}
                        .set_all<char>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                       properties)
                        .finish()) {}

  std::optional<LibraryOffer> offer(const core::Task& task,
                                    const Attributes& attributes) const override {
    const core::Node& node = task.first();
    const bool convolves = node.op.is<ops::Conv>() || node.op.is<ops::ConvWeightGradient>();
    if (!convolves && !attends_plainly(task)) return std::nullopt;
    const DType dtype = node.dtype;
    Operation operation{.name = node.op.is<ops::Conv>() ? "convolution"
                                : convolves             ? "filter gradient"
                                                        : "attention",
                        .op = node.op,
                        .dtype = dtype,
                        .tensors = {},
                        .in_tf32 = dtype == DType::f32 && allows_tf32(attributes),
                        .is_deterministic = attributes.deterministic};
    LibraryOffer offer{"cuDNN", {}, {}, dtype, {}};
    // Tensor cores want the channels innermost.
    for (int i = 0; i < (convolves ? 2 : 3); ++i) {
      const core::Operand& x = task[i];
      if (x.dtype != dtype || x.shape.contains(0) || x.shape.product() > 1 << 30)
        return std::nullopt;
      offer.reads.push_back(convolves ? core::channels_last(x.shape) : by_heads(x));
      operation.tensors.push_back({x.shape, offer.reads.back()});
    }
    if (!core::is_one_of(dtype, DType::f32, DType::bf16, DType::f16) ||
        node.shape.product() > 1 << 30)
      return std::nullopt;
    offer.writes = convolves ? core::channels_last(node.shape)
                             : core::strides_in_order(node.shape, {0, 2, 1, 3});
    operation.tensors.push_back({node.shape, offer.writes});
    offer.build = [this, operation] { return plan_for(operation); };
    return offer;
  }

 private:
  /// cuDNN's attention is for 16 bits, and this operation of it knows no mask.
  static bool attends_plainly(const core::Task& task) {
    const auto* op = task.first().op.get_if<ops::Attention>();
    return op && op->is_plain(task.first()) && core::size_of(task.first().dtype) == 2 &&
           !task.has(ops::Attention::mask) && !task.has(ops::Attention::key_length) &&
           !task.has(ops::Attention::counted) &&
           (!op->causal || task[ops::Attention::q].shape[2] == 1);
  }
  /// The operand's own strides, if its rows are contiguous and aligned.
  static Dims by_heads(const core::Operand& x) {
    const auto is_aligned = [](Extent stride) { return stride > 0 && stride % 8 == 0; };
    const bool fits =
        x.strides[3] == 1 && std::all_of(x.strides.begin(), x.strides.end() - 1, is_aligned);
    return fits ? x.strides : core::row_major(x.shape);
  }

  std::optional<LibraryCall> plan_for(const Operation& operation) const {
    const core::Digest key = operation.digest();
    const std::scoped_lock lock{mutex_};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() >= max_plans) plans_.clear();
    std::optional<LibraryCall> call;
    // What cuDNN refuses, a generated kernel does.
    const auto search = [&] { core::attempt({}, [&] { call = first_plan(operation); }); };
    if (queue_)
      queue_->in_context(search);
    else
      search();
    return plans_[key] = call;
  }

  std::optional<LibraryCall> first_plan(const Operation& operation) const {
    Backend graph{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
    if (handle_) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_.get());
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.describe()).finish();
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      Backend heuristic{CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR};
      if (properties_) heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *properties_);
      heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
          .finish();
      for (const Backend& config : heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                 CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, max_engines)) {
        std::optional<LibraryCall> call;
        core::attempt({}, [&] { call = plan_from(operation, config, heuristic); });
        if (call) return call;
      }
    }
    return std::nullopt;
  }

  std::optional<LibraryCall> plan_from(const Operation& operation, const Backend& config,
                                       const Backend& source) const {
    const Backend engine =
        config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> room{};
    const auto notes = engine.get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                               CUDNN_TYPE_NUMERICAL_NOTE, room);
    if (!std::ranges::all_of(notes, [&](auto note) { return operation.accepts(note); }))
      return std::nullopt;
    Backend built{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
    if (properties_)
      built.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *properties_);
    else
      built.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get());
    built.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config).finish();
    Extent workspace = 0;
    built.get<Extent>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, {&workspace, 1});
    if (workspace > max_plan_workspace) return std::nullopt;

    // A plan may own code that the queue has yet to run.
    const std::shared_ptr<const Backend> plan{new Backend{built},
                                              [queue = queue_, source](const Backend* old) {
                                                if (queue) queue->drain();
                                                delete old;
                                              }};
    const auto* attention = operation.op.get_if<ops::Attention>();
    const std::optional<float> factor =
        attention ? std::optional{static_cast<float>(attention->scale)} : std::nullopt;
    const bool rounds =
        operation.in_tf32 && std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
    return LibraryCall{core::text("cuDNN {}{}", operation.name, rounds ? " in TF32" : ""),
                       workspace, std::bind_front(&Networks::execute, this, plan, factor)};
  }

  void execute(const std::shared_ptr<const Backend>& plan, std::optional<float> factor,
               std::span<void* const> operands, void* result, void* workspace) const {
    core::check(queue_ != nullptr, Errc::unimplemented,
                "the plan is for a device that is not there");
    std::vector<void*> pointers{operands.begin(), operands.end()};
    pointers.push_back(result);
    if (factor) pointers.push_back(&*factor);
    const std::scoped_lock lock{mutex_};
    queue_->in_context([&] {
      Backend pack{CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR};
      const auto count = static_cast<int>(pointers.size());
      pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Dims::iota(count + 1).without(0))
          .set_all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
          .finish();
      dnn().must(dnn().SetStream(handle_.get(), static_cast<cudaStream_t>(queue_->stream())));
      dnn().must(dnn().BackendExecute(handle_.get(), plan->handle(), pack.handle()));
    });
  }

  const Queue* queue_ = nullptr;
  std::shared_ptr<cudnnContext> handle_;
  std::optional<Backend> properties_;
  mutable std::mutex mutex_;  ///< A handle is for one thread at a time.
  mutable std::unordered_map<core::Digest, std::optional<LibraryCall>, core::Digest::Hash> plans_;
};
}  // namespace

std::unique_ptr<const generated::Library> open_dnn(const Queue& queue) {
  return std::make_unique<const Networks>(queue);
}

std::unique_ptr<const generated::Library> open_dnn_for(const std::string& properties) {
  return std::make_unique<const Networks>(properties);
}
}  // namespace onednnl::cuda
