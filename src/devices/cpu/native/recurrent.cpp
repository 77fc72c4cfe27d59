// Recurrent layers. The inputs of many steps are projected in one product. Then each thread takes
// the same units at every step, so that its part of `weight_hh` stays in its own cache.
module;
#include <atomic>
#include <thread>

#include "base/parallel.hpp"
#include "base/standard.hpp"
#include "devices/cpu/native/simd/cells.hpp"
module onednnl.cpu.native;

namespace onednnl::native {
namespace {
using ops::Cell;
using ops::Recurrent;
using simd::Gating;

/// So many units are packed together, gate by gate.
constexpr Extent unit_block = simd::packed_columns;

/// How many products a share of the work has finished.
struct alignas(64) Progress {
  std::atomic<Extent> products = 0;

  void wait_for(Extent count) const {
    for (int spins = 0; products.load(std::memory_order_acquire) < count; ++spins) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
      if (spins > 1000) std::this_thread::yield();  // Its thread may have no core.
    }
  }
};

class RecurrentLayer {
 public:
  explicit RecurrentLayer(const Request& request)
      : op_(request.task.first().op.as<Recurrent>()),
        steps_(request.task[Recurrent::x].shape[0]),
        batch_(request.task[Recurrent::x].shape[1]),
        inputs_(request.task[Recurrent::x].shape[2]),
        hidden_(request.task[Recurrent::h].shape[1]),
        width_(request.task[Recurrent::weight_ih].shape[0]),
        c_(request.task.position(Recurrent::c)),
        attention_(request.task.position(Recurrent::attention)) {
    const auto& [task, target, writes] = request;
    const auto reserve = [&](Extent bytes) {
      return std::exchange(scratch_size, scratch_size + core::round_up(bytes, core::alignment));
    };
    for (const int which : {Recurrent::weight_ih, Recurrent::weight_hh}) {
      const Extent bytes = which == Recurrent::weight_ih ? kernels_.bytes(input_packing())
                                                         : state_bytes(gates_ * blocks_);
      Packed& packed = packed_[which - Recurrent::weight_ih];
      if (!task[which].constant) {
        packed.scratch_at = reserve(bytes);
        continue;
      }
      const core::Digest digest = core::Digest{}.add("packed cells", which, op_.cell,
                                                     task[which].digest, target.device.get());
      packed.buffer = core::shared<core::DeviceBuffer>(digest, [&] {
        auto buffer = std::make_shared<core::DeviceBuffer>(target.device, bytes);
        const core::Value weights = core::in_row_major(task[which].constant());
        pack(which, reinterpret_cast<const float*>(weights.kernel_bytes()), buffer->kernel_bytes());
        return buffer;
      });
    }
    // Threads that share a sequence meet at each step, which a small layer does not repay.
    const Extent weights = width_ * hidden_;
    shares_units_ = weights > 1 << 16 || batch_ < target.threads;
    shares_ = std::clamp<Extent>(std::min(weights * batch_ >> 15, shares_units_ ? blocks_ : batch_),
                                 1, target.threads);
    progress_at_ = reserve(shares_ * Extent{sizeof(Progress)});
    projected_at_ = reserve(run_ * batch_ * width_ * 4);
    recalled_at_ = reserve(batch_ * hidden_ * 4);
    products_at_ = reserve(batch_ * gates_ * blocks_ * unit_block * 4);
    own_floats_ = core::round_up(kernels_.scratch(state_packing(gates_ * blocks_), batch_, 1), 16);
    kernels_at_ =
        reserve(4 * std::max(shares_ * own_floats_,
                             kernels_.scratch(input_packing(), run_ * batch_, target.threads)));
  }

  void operator()(const Launch& launch) const {
    for (const int which : {Recurrent::weight_ih, Recurrent::weight_hh})
      if (const Packed& packed = packed_[which - Recurrent::weight_ih]; !packed.buffer)
        pack(which, launch.input<float>(which), packed.in(launch));
    const Extent state = batch_ * hidden_;
    if (c_ >= 0) std::copy_n(launch.input<float>(c_), state, launch.output<float>(2));
    for (Extent done = 0; done < steps_; done += run_) {
      const Extent count = std::min(run_, steps_ - done);
      const Extent first = op_.reverse ? steps_ - done - count : done;
      kernels_.multiply({input_packing(),
                         packed_[0].in(launch),
                         launch.input<float>(Recurrent::x) + first * batch_ * inputs_,
                         count * batch_,
                         inputs_,
                         launch.input<float>(Recurrent::bias),
                         floats(launch, projected_at_),
                         width_,
                         {}},
                        floats(launch, kernels_at_));
      auto* progress = reinterpret_cast<Progress*>(launch.scratch + progress_at_);
      std::uninitialized_default_construct_n(progress, shares_);
      // With no grain, shares that are not in one call run side by side, and so may wait.
      core::parallel_for(shares_, count * batch_ * width_ * hidden_ / 8 / shares_,
                         [&](Extent begin, Extent end, int) {
                           take_steps(launch, first, count, {progress, progress + shares_}, begin,
                                      end);
                         });
    }
    std::copy_n(launch.output<float>() + (op_.reverse ? 0 : steps_ - 1) * state, state,
                launch.output<float>(1));
  }

  Extent scratch_size = 0;

 private:
  struct Packed {
    std::shared_ptr<core::DeviceBuffer> buffer;  ///< Null unless the weights are constant.
    Extent scratch_at = 0;

    std::byte* in(const Launch& launch) const {
      return buffer ? buffer->kernel_bytes() : launch.scratch + scratch_at;
    }
  };
  /// The sequences and the blocks of units that a thread takes, and its scratch memory.
  struct Part {
    Extent row, rows, block, blocks;
    float *products, *scratch;
  };

  static float* floats(const Launch& launch, Extent at) {
    return reinterpret_cast<float*>(launch.scratch + at);
  }
  simd::Packing input_packing() const { return {32, inputs_, width_, 0}; }
  /// Of so many blocks of one gate.
  simd::Packing state_packing(Extent count) const { return {32, hidden_, count * unit_block, 0}; }
  Extent state_bytes(Extent count) const { return kernels_.bytes(state_packing(count)); }

  /// `weight_hh` becomes [blocks, gates], or for a classic GRU [blocks, 2] and then [blocks].
  void pack(int which, const float* weights, std::byte* to) const {
    if (which == Recurrent::weight_ih)
      return kernels_.pack(input_packing(), {weights, 1, inputs_}, to);
    const Extent together = op_.cell == Cell::classic_gru ? 2 : gates_;
    core::parallel_for(blocks_ * gates_, unit_block * hidden_, [&](Extent begin, Extent end, int) {
      for (Extent i = begin; i < end; ++i) {
        const Extent block = i / gates_, gate = i % gates_, unit = block * unit_block;
        const Extent units = std::min(unit_block, hidden_ - unit);
        std::byte* place = to + state_bytes(gate < together ? block * together + gate
                                                            : blocks_ * together + block);
        if (units < unit_block) std::memset(place, 0, state_bytes(1));
        kernels_.pack({32, hidden_, units, 0},
                      {weights + (gate * hidden_ + unit) * hidden_, 1, hidden_}, place);
      }
    });
  }

  /// Multiplies x by a part's weights. Odd steps go through them backwards, and so start with those
  /// that are still in a cache that cannot hold them all.
  void multiply(const Part& part, const float* x, const std::byte* weights, Extent gates,
                bool backwards) const {
    const Extent count = part.blocks * gates, most = 4;
    const Extent pieces = core::ceil_div(count, most);
    for (Extent turn = 0; turn < pieces; ++turn) {
      const Extent first = (backwards ? pieces - 1 - turn : turn) * most;
      kernels_.multiply({state_packing(std::min(most, count - first)),
                         weights + (part.block * gates + first) * block_bytes_,
                         x + part.row * hidden_,
                         part.rows,
                         hidden_,
                         nullptr,
                         part.products + first * unit_block,
                         count * unit_block,
                         {}},
                        part.scratch);
    }
  }

  /// One product of a step, and the gates after it.
  void advance(const Launch& launch, const Part& part, Gating gating, Extent step,
               float* projected) const {
    const Extent state = batch_ * hidden_, gates = simd::gates_of(gating);
    const Extent before = op_.reverse ? step + 1 : step - 1, first = part.block * unit_block,
                 last = std::min(hidden_, first + part.blocks * unit_block);
    const float* h = before < 0 || before == steps_ ? launch.input<float>(Recurrent::h)
                                                    : launch.output<float>() + before * state;
    float* recalled = floats(launch, recalled_at_);
    float* out = gating == Gating::reset ? recalled : launch.output<float>() + step * state;
    const bool recalls = gating == Gating::recall;
    const float* x = recalls ? recalled : h;
    // Other cores have written these.
    for (Extent i = 0; i < hidden_; i += 16) __builtin_prefetch(x + part.row * hidden_ + i);
    for (Extent at = part.row * width_; at < (part.row + 1) * width_; at += hidden_)
      for (Extent i = first; i < last; i += 16) __builtin_prefetch(projected + at + i, 0, 2);
    for (Extent i = first; i < last; i += 16)
      __builtin_prefetch(out + part.row * hidden_ + i, 1, 2);
    multiply(part, x, packed_[1].in(launch) + (recalls ? 2 * blocks_ * block_bytes_ : 0), gates,
             step % 2 == 1);
    const bool has_inner_bias = gating == Gating::gru;
    for (Extent row = part.row; row < part.row + part.rows; ++row)
      simd::step_cells({gating, hidden_, first, last, projected + row * width_,
                        part.products + (row - part.row) * part.blocks * gates * unit_block,
                        h + row * hidden_, out + row * hidden_,
                        c_ < 0 ? nullptr : launch.output<float>(2) + row * hidden_,
                        has_inner_bias ? launch.input<float>(Recurrent::bias) + width_ : nullptr,
                        attention_ < 0 ? 0 : launch.input<float>(attention_)[step * batch_ + row]});
  }

  /// The `count` steps from `first` on, for the shares from `begin` to `end`.
  void take_steps(const Launch& launch, Extent first, Extent count, std::span<Progress> progress,
                  Extent begin, Extent end) const {
    const core::ThreadLimit alone{1};
    const Extent all = shares_units_ ? blocks_ : batch_;
    const Extent from = all * begin / shares_, taken = all * end / shares_ - from;
    float* products = floats(launch, products_at_) +
                      from * (shares_units_ ? batch_ : blocks_) * gates_ * unit_block;
    float* scratch = floats(launch, kernels_at_) + begin * own_floats_;
    const Part part = shares_units_ ? Part{0, batch_, from, taken, products, scratch}
                                    : Part{from, taken, 0, blocks_, products, scratch};
    Extent done = 0;
    for (Extent i = 0; i < count; ++i) {
      const Extent at = op_.reverse ? count - 1 - i : i;
      const auto run = [&](Gating gating) {
        for (Extent share = 0; shares_units_ && share < shares_; ++share)
          progress[share].wait_for(done);
        advance(launch, part, gating, first + at,
                floats(launch, projected_at_) + at * batch_ * width_);
        ++done;
        for (Progress& own : progress.subspan(begin, end - begin))
          own.products.store(done, std::memory_order_release);
      };
      if (op_.cell == Cell::classic_gru) run(Gating::reset);
      run(op_.cell == Cell::lstm          ? Gating::lstm
          : op_.cell == Cell::tanh        ? Gating::tanh
          : op_.cell == Cell::classic_gru ? Gating::recall
                                          : Gating::gru);
    }
  }

  simd::PackedKernels kernels_ = simd::float_kernels();
  Recurrent op_;
  Extent steps_, batch_, inputs_, hidden_, width_;
  int c_, attention_;  ///< Their positions, or -1.
  Extent gates_ = width_ / hidden_, blocks_ = core::ceil_div(hidden_, unit_block);
  Extent block_bytes_ = state_bytes(1);
  /// The steps that are projected at a time.
  Extent run_ = std::min(steps_, core::ceil_div(Extent{288}, batch_));
  Packed packed_[2];
  bool shares_units_;  ///< Else the threads take whole sequences.
  Extent shares_, own_floats_;
  Extent progress_at_, projected_at_, recalled_at_, products_at_, kernels_at_;
};

KernelPtr recurrent_kernel(const Request& request) {
  const RecurrentLayer layer{request};
  auto kernel = make_kernel(core::text("recurrent layer, {}", simd::target_name()), layer);
  kernel->scratch_size = layer.scratch_size;
  return kernel;
}
}  // namespace

void offer_recurrent(const Offers& offers) {
  const Task& task = offers.task;
  const Node& node = task.first();
  if (!node.op.is<Recurrent>() || node.dtype != DType::f32 || node.shape.contains(0)) return;
  Candidate& candidate = offers.in_row_major(offers.add(recurrent_kernel, 1.15));
  for (const auto weight : {Recurrent::weight_ih, Recurrent::weight_hh})
    if (task[weight].constant) candidate.reads[weight].reset();
}
}  // namespace onednnl::native
