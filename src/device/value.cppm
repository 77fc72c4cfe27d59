// The untyped tensor: data in a buffer, a node of a graph, or an error.
module;
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
export module onednnl.core:value;
import :context;
import :device;
import :dims;
import :dtype;
import :error;
import :queue;

export namespace onednnl::core {
using NodeId = std::int32_t;

/// The most elements that a tensor may have. Sizes in bytes and sums of extents stay in 64 bits.
inline constexpr Extent max_elements = Extent{1} << 48;

/// Fails unless every extent is at least 0 and their product within `max_elements`.
void check_shape(const Dims& shape);
/// The elements from the first of a strided array to its last. Fails on invalid strides.
Extent footprint(const Dims& shape, const Dims& strides);

class Value;
/// Elements on the host, which this keeps alive.
using HostBytes = std::shared_ptr<const std::byte>;

/// How the numbers of an encoded value are stored. src/ops has the formats.
class Encoding {
 public:
  virtual ~Encoding() = default;
  /// A view of the row-major numbers, as plain data. While a graph is recorded, all the numbers and
  /// their transpose are ops on the codes instead.
  virtual Value decode(DType dtype, const Layout& view) const = 0;
};

/// In a module, a function that is defined in its class is inlined elsewhere only if it says so.
class Value {
 public:
  /// Carries the error "uninitialised".
  Value() = default;
  Value(const Value& other);
  Value& operator=(const Value& other);
  Value(Value&&) noexcept = default;
  Value& operator=(Value&&) noexcept = default;
  ~Value() = default;

  explicit Value(Error error);
  Value(DType dtype, const Layout& layout, std::shared_ptr<DeviceBuffer> buffer);
  Value(std::shared_ptr<Graph> graph, NodeId node);

  /// Uninitialised elements, with gapless `strides`.
  static Value allocate(DType dtype, const Dims& shape, const Dims& strides,
                        const DevicePtr& device);
  /// Uninitialised elements, row-major, on the current device.
  static Value allocate(DType dtype, const Dims& shape);
  /// `count` elements of someone else's, borrowed unless `owner` keeps them alive. They are copied
  /// if they are misaligned, or if the current device does not share the host's memory.
  static Value wrap(DType dtype, const Dims& shape, const Dims& strides, const void* elements,
                    Extent count, std::shared_ptr<const void> owner = {});
  /// Row-major numbers that stay encoded in memory, as do views of them. Ops, copies and reads
  /// decode them for each use. Only asking for the buffer's address leaves them decoded.
  static Value encoded(DType dtype, const Dims& shape, const DevicePtr& device,
                       const std::shared_ptr<const Encoding>& encoding);

  inline bool is_empty() const { return !data_; }
  inline bool ok() const { return data_ && !data_->error; }
  /// Of a value that is not `ok`. An empty one names the current site.
  Error error() const;

  // The rest is for values that are `ok`.
  inline DType dtype() const { return data_->dtype; }
  inline const Dims& shape() const { return data_->layout.shape; }
  inline int rank() const { return shape().rank(); }
  inline Extent size() const { return shape().product(); }
  /// The line of the op that made it.
  inline const Where& where() const { return data_->where; }
  const DevicePtr& device() const;

  /// Null unless the value is recorded.
  inline const std::shared_ptr<Graph>& graph() const { return data_->graph; }
  inline NodeId node() const { return data_->node; }
  /// Null unless the value is encoded, or a view of one that is.
  inline const Encoding* encoding() const { return buffer() ? buffer()->encoding.get() : nullptr; }

  // The rest is for values that hold data.
  inline const Layout& layout() const { return data_->layout; }
  inline const Dims& strides() const { return data_->layout.strides; }
  inline const std::shared_ptr<DeviceBuffer>& buffer() const { return data_->buffer; }
  /// Of the first element. A loaded tensor is read on first use, which can throw.
  Address address() const;
  /// For a device's own kernels. All other code goes through `to_host` and `to_device`.
  inline std::byte* kernel_bytes() const { return address().kernel_bytes(); }
  /// Whether the buffer is our own and nothing else refers to it.
  bool is_exclusive() const;

  /// Whether the two are copies of one value.
  bool is(const Value& other) const { return data_ == other.data_; }

 private:
  struct Data {
    DType dtype = DType::f32;
    Layout layout = {};
    std::shared_ptr<DeviceBuffer> buffer = {};
    std::shared_ptr<Graph> graph = {};
    NodeId node = 0;
    std::unique_ptr<const Error> error = {};
    Where where = {};
  };
  std::shared_ptr<const Data> data_;
};

/// "f32[2,3]".
std::string describe(const Value& value);

[[noreturn]] void fail_out_of_reach(const Device& device, const Value& value);
/// Fails unless work on the device can read the value.
inline void check_reach(const Device& device, const Value& value) {
  if (device.memory_space != value.device()->memory_space) [[unlikely]]
    fail_out_of_reach(device, value);
}

/// Throws the first fault that no caller has got.
void wait_for(const Device& device);
enum class Updates : std::uint8_t { of_this_thread, of_any_thread };
/// A call that updates state may have no result that anyone reads. After a wait, this throws the
/// first fault of such a call that no caller has got. `outcome` says what became of the present
/// one.
void report_lost_update(const Device& device, Updates whose, std::string_view outcome);

/// The one way to read a device's memory. It waits for the queue, and throws any fault of the work
/// that filled the buffer. On a host device it gives the bytes themselves, which it keeps alive.
HostBytes to_host(const std::shared_ptr<DeviceBuffer>& buffer, Extent offset, Extent size);
/// The first of a value's elements, which keep their strides.
HostBytes to_host(const Value& value);
template <class T>
std::shared_ptr<const T> to_host(const Value& value) {
  return std::reinterpret_pointer_cast<const T>(to_host(value));
}
/// `to_host` for a read that the user asked for. It also reports this thread's lost updates.
HostBytes to_user(const Value& value);
/// The first element for another library on the same device, or null if there is none. It waits and
/// throws as `to_user` does.
void* address_for_others(const Value& value);
/// The one way to write a device's memory: `fill` gives all of the bytes, on a host device in
/// place.
void to_device(const Device& device, Address to, Extent size, FunctionRef<void(std::byte*)> fill);
/// Fills a gapless value that nothing else refers to.
void to_device(const Value& target, FunctionRef<void(std::byte*)> fill);

/// Queues work. If it or one of its `inputs` fails late, reading any of its `results` gives the
/// fault. Returns its status, or null on a host device.
std::shared_ptr<const StatusWord> submit(const Device& device, Work work,
                                         std::span<const Value> inputs,
                                         std::span<const Value> results);
/// Runs work by itself, after all that is queued, and throws its fault.
void submit_and_wait(const Device& device, Work work, std::span<const Value> inputs,
                     std::span<const Value> results);

/// Copies the elements of `source` over those of `target`, which may be a part of a larger array.
void overwrite(const Value& target, const Value& source);
/// A copy of a value's data in a buffer of our own, with the given gapless strides.
Value copy(const Value& value, const Dims& strides);
/// The same, row-major.
Value owned_copy(const Value& value);
/// The value itself if it is row-major, and else a copy that is.
Value in_row_major(const Value& value);
/// The value itself, or if it is encoded, its numbers as plain data in the same strides.
Value decoded(const Value& value);
/// The same elements, for a reader that makes its own copy of them. If they are still in their
/// file, they are in memory only for as long as the result lives.
Value transient(const Value& value);

/// While one lives, copying a value that borrows memory copies its elements. That is how a copy of
/// a lambda, whose captures cannot be listed, is freed from the caller's memory.
class DetachScope final : CopyObserver {
 public:
  DetachScope() : scope_(this) {}

 private:
  void copied(const Value& source, Value& copy) override;
  CopyObserverScope scope_;
};

/// `site`, or if that is inside the standard library (as under `std::invoke`), the same op on the
/// line that made an operand.
Site users_site(Site site, std::span<const Value* const> operands) noexcept;

/// The boundary of every public op: the first error among `operands`, or else what `make` returns
/// or throws. Null operands are absent optional ones.
Value attempt(const Site& site, std::span<const Value* const> operands,
              FunctionRef<Value()> make) noexcept;
}  // namespace onednnl::core
