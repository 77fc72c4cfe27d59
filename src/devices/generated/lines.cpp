// Kernels along an axis: reductions, softmax and norms, running sums and sorting.
module;
#include <bit>

#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
using core::ceil_div;
using core::text;
using ops::Reducer;

Extent power_of_two_over(Extent count) {
  return static_cast<Extent>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

/// An array as lines along some of its axes.
struct Along {
  Along(const Dims& shape, const Dims& strides, const Dims& axes) {
    Extent innermost = -1;
    for (const Extent axis : core::memory_order(shape, strides)) {
      (axes.contains(axis) ? inside : outside).push_back(axis);
      if (shape[axis] > 1 && strides[axis] != 0) innermost = axis;
    }
    lines = {shape.permuted(outside).product(), shape.permuted(inside).product(),
             outside.contains(innermost)};
  }
  Dims order() const { return outside + inside; }

  Dims outside, inside;
  Lines lines{};
};

/// The op that is not elementwise.
const Node& main_op(const Task& task) {
  return task.first().op->is_elementwise ? task.result() : task.first();
}

Dims axes_of(const Node& node) {
  const core::Op& op = node.op;
  if (const auto* reduce = op.get_if<ops::Reduce>()) return reduce->axes;
  return {op.is<ops::Softmax>()      ? op.as<ops::Softmax>().axis
          : op.is<ops::ArgExtreme>() ? op.as<ops::ArgExtreme>().axis
          : op.is<ops::Argsort>()    ? op.as<ops::Argsort>().axis
          : op.is<ops::Cumsum>()     ? op.as<ops::Cumsum>().axis
                                     : node.shape.rank() - 1};
}

/// Where ops before it make its input, that lies as their first full operand does.
Along along_input(const Task& task) {
  const Node& node = main_op(task);
  const Dims& shape = task.shape(node.inputs[0]);
  const auto full = std::ranges::find(task.operands, shape, &core::Operand::shape);
  return {shape, full != task.operands.end() ? full->strides : core::row_major(shape),
          axes_of(node)};
}

/// Declares the type `T` of a total, `START`, and `JOIN(a, b)`.
DType declare_reducer(const Job& job, Writer& writer, Reducer kind, DType dtype) {
  const bool is_float = core::is_floating(dtype);
  const bool is_extreme = kind == Reducer::max || kind == Reducer::min;
  const DType total = is_float && !is_extreme ? job.widest() : lane_of(dtype);
  const std::string top = is_float ? "INF" : "0x7fffffffffffffff";
  const std::string sign = kind == Reducer::prod ? "*" : "+";
  writer.type("T", total);
  writer.define("START", kind == Reducer::max    ? "(-(T)" + top + " - 1)"
                         : kind == Reducer::min  ? "((T)" + top + ")"
                         : kind == Reducer::prod ? "1"
                                                 : "0");
  writer.define("JOIN(a, b)", kind == Reducer::max   ? "((b) != (b) || (a) < (b) ? (b) : (a))"
                              : kind == Reducer::min ? "((b) != (b) || (b) < (a) ? (b) : (a))"
                              : is_float             ? "((a) " + sign + " (b))"
                                                     : "((T)((u64)(a) " + sign + " (u64)(b)))");
  return total;
}

// A line that is long for its lanes is cut into parts, whose totals the next pass reduces.
void write_reduction(Job& job) {
  const Node& node = main_op(job.task);
  const Reducer kind = node.op.as<ops::Reduce>().kind;
  const Along along = along_input(job.task);
  const Extent count = along.lines.count;
  std::optional<Array> totals;
  for (Lines whole = along.lines;;) {
    Writer writer = job.writer();
    const DType type = declare_reducer(job, writer, kind, job.task.dtype(node.inputs[0]));
    if (totals) {
      writer.array("earlier", *totals);
      writer.define("TERM(line, j)", "const T loaded = earlier((j) * count + (line))");
    } else {
      declare_load(job, writer, along.order());
      writer.define("TERM(line, j)", "LOAD((line) * whole + (j))");
    }
    const Extent turns = ceil_div(whole.length, whole.lanes());
    const bool fills_device = count * whole.lanes() >= 1 << 17;
    const Extent parts = turns > (fills_device ? 256 : 64) ? ceil_div(turns, 32) : 1;
    const Lines cut{count * parts, ceil_div(whole.length, parts), whole.across};
    writer.index("count", count);
    writer.index("whole", whole.length);
    if (parts > 1) {
      writer.array("totals", totals.emplace(job.recipe.scratch(type, {cut.count})));
      writer.define("STORE(place, total)", "set_totals(place, total)");
    } else {
      declare_store(job, writer);
    }
    const bool divides = parts == 1 && kind == Reducer::mean;
    if (divides) writer.real("terms", static_cast<double>(along.lines.length), type);
    writer.define("FINISH(total)", divides ? "((total) / terms)" : "(total)");
    cut.write(writer, R"(SHARED T shared[256];
const idx first = QUOTIENT(line, count) * length, end = LESSER(first + length, whole);
T total = START;
for (idx j = first + lane; is_real && j < end; j += lanes) {
  TERM(REST(line, count), j);
  total = JOIN(total, (T)loaded);
}
COMBINE(shared, total, JOIN);
if (is_real && lane == 0) STORE(line, FINISH(total));)");
    if (parts == 1) return;
    whole = {count, parts, count > 1};
  }
}

/// A writer with `X(j)` for the line's elements, and `STORE`.
Writer line_writer(Job& job, const Along& along) {
  Writer writer = job.writer();
  writer.array("x", job.input(0), along.outside);
  writer.index("x_step", job.input(0).strides[along.inside[0]]);
  writer.define("X(j)", "x(x_at(line) + (j) * x_step)");
  writer.type("L", lane_of(job.task[0].dtype));
  declare_store(job, writer);
  return writer;
}

// The index of the first extreme, or of the first NaN.
void write_arg_extreme(Job& job) {
  const Along along = along_input(job.task);
  Writer writer = line_writer(job, along);
  declare_reducer(job, writer,
                  job.head().op.as<ops::ArgExtreme>().largest ? Reducer::max : Reducer::min,
                  job.task[0].dtype);
  along.lines.write(writer, R"(SHARED T extremes[256];
SHARED idx places[256];
T extreme = START;
for (idx j = lane; is_real && j < length; j += lanes) {
  const T next = X(j);
  extreme = JOIN(extreme, next);
}
COMBINE(extremes, extreme, JOIN);
idx found = length;
for (idx j = lane; is_real && j < found; j += lanes) {
  const T next = X(j);
  if (next == extreme || next != next) found = j;
}
COMBINE(places, found, LESSER);
if (is_real && lane == 0) STORE(line, found);)");
}

void write_softmax(Job& job) {
  const Along along = along_input(job.task);
  Writer writer = line_writer(job, along);
  declare_reducer(job, writer, Reducer::sum, job.task[0].dtype);
  writer.define("RESULT(shifted)", job.head().op.as<ops::Softmax>().logarithm
                                       ? "((shifted) - log((L)total))"
                                       : "(exp(shifted) / (L)total)");
  along.lines.write(writer, R"(SHARED L tops[256];
SHARED T totals[256];
L top = -INF;
for (idx j = lane; is_real && j < length; j += lanes) top = fmax(top, X(j));
COMBINE(tops, top, fmax);
T total = 0;
for (idx j = lane; is_real && j < length; j += lanes) total += exp(X(j) - top);
COMBINE(totals, total, JOIN);
for (idx j = lane; is_real && j < length; j += lanes) STORE(line * length + j, RESULT(X(j) - top));)");
}

void write_norm(Job& job) {
  const auto& norm = job.head().op.as<ops::RowNorm>();
  const Along along = along_input(job.task);
  Writer writer = line_writer(job, along);
  writer.real("eps", norm.eps, declare_reducer(job, writer, Reducer::sum, job.task[0].dtype));
  writer.array("weight", job.input(ops::RowNorm::weight), {0});
  const bool has_bias = job.task.has(ops::RowNorm::bias);
  if (has_bias) writer.array("bias", job.input(ops::RowNorm::bias), {0});
  writer.define("SCALED(normal)", has_bias ? "fma(normal, weight(weight_at(j)), bias(bias_at(j)))"
                                           : "((normal) * weight(weight_at(j)))");
  const std::string centre = R"(SHARED T sums[256];
for (idx j = lane; is_real && j < length; j += lanes) mean += X(j);
COMBINE(sums, mean, JOIN);
mean /= length;
)";
  along.lines.write(writer, "T mean = 0, squares = 0;\n" + (norm.centres ? centre : "") +
                                R"(SHARED T all_squares[256];
for (idx j = lane; is_real && j < length; j += lanes) squares += (X(j) - mean) * (X(j) - mean);
COMBINE(all_squares, squares, JOIN);
const T scale = 1 / sqrt(squares / length + eps);
for (idx j = lane; is_real && j < length; j += lanes)
  STORE(line * length + j, SCALED((L)((X(j) - mean) * scale)));)");
}

// Each lane has a stretch of the line, and starts from the total of those before it.
void write_cumsum(Job& job) {
  const Along along = along_input(job.task);
  Writer writer = line_writer(job, along);
  declare_reducer(job, writer, Reducer::sum, job.task[0].dtype);
  writer.index("stretch", ceil_div(along.lines.length, along.lines.lanes()));
  along.lines.write(writer, R"(SHARED T totals[256];
const idx first = lane * stretch, end = is_real ? LESSER(first + stretch, length) : 0;
T total = 0;
for (idx j = first; j < end; ++j) total = JOIN(total, (T)X(j));
totals[THREAD] = total;
BARRIER;
total = 0;
for (int other = 0; other < lane; ++other) total = JOIN(total, totals[SLOT(other)]);
for (idx j = first; j < end; ++j) {
  total = JOIN(total, (T)X(j));
  STORE(line * length + j, total);
})");
}

// A merge sort. In each pass, every element finds its place by a search in the neighbouring run.
void write_argsort(Job& job) {
  const auto& sort = job.head().op.as<ops::Argsort>();
  const Along along = along_input(job.task);
  const Extent length = along.lines.length, size = along.lines.count * length;
  Array from = job.recipe.scratch(DType::s64, {size}), to = job.recipe.scratch(DType::s64, {size});
  for (Extent run = 1; run == 1 || run < length; run *= 2, std::swap(from, to)) {
    Writer writer = line_writer(job, along);
    writer.array("from", from);
    writer.array("to", to);
    writer.index("length", length);
    writer.index("run_length", run);
    writer.index("kept", sort.count);
    writer.index("descends", sort.descending);
    writer.define("BELOW(a, b)", "((a) < (b) || ((a) == (a) && (b) != (b)))");
    writer.define("INDEX(j)", "(run_length == 1 ? (j) : (idx)from(line * length + (j)))");
    writer.each(size, R"(const idx line = QUOTIENT(i, length), j = REST(i, length);
const idx own = j - REST(j, run_length), pair = j - REST(j, 2 * run_length), index = INDEX(j);
const idx other = own == pair ? LESSER(own + run_length, length) : pair;
const L value = X(index);
idx low = other, high = LESSER(other + run_length, length);
while (low < high) {
  const idx middle = low + (high - low) / 2, rival_index = INDEX(middle);
  const L rival = X(rival_index);
  if (BELOW(rival, value) ? !descends : BELOW(value, rival) ? descends : rival_index < index)
    low = middle + 1;
  else
    high = middle;
}
const idx place_ = pair + (j - own) + (low - other);
if (2 * run_length < length)
  set_to(line * length + place_, index);
else if (place_ < kept)
  STORE(line * kept + place_, index);)");
  }
}
}  // namespace

Extent Lines::lanes() const {
  const Extent most =
      across ? group_size / std::min<Extent>(32, power_of_two_over(count)) : group_size;
  // No lane sums more than 256 terms while the group has threads to spare.
  return std::min<Extent>(group_size,
                          std::max(std::min(most, power_of_two_over(ceil_div(length, 8))),
                                   power_of_two_over(ceil_div(length, 256))));
}

Pass& Lines::write(Writer& writer, std::string_view body) const {
  const Extent per_group = group_size / lanes();
  writer.index("lines", count);
  writer.index("length", length);
  writer.index("lanes", lanes());
  writer.index("lane_step", across ? per_group : 1);
  writer.index("line_step", across ? 1 : lanes());
  writer.define("SLOT(other)", "(THREAD + ((other) - lane) * lane_step)");
  // Gives every lane the total of its line.
  writer.define("COMBINE(slots, value, join)", R"(slots[THREAD] = value;
BARRIER;
if (lane < 16) {
  for (int other = lane + 16; other < lanes; other += 16) value = join(value, slots[SLOT(other)]);
  slots[THREAD] = value;
}
BARRIER;
value = slots[SLOT(0)];
for (int other = 1; other < 16 && other < lanes; ++other) value = join(value, slots[SLOT(other)]))");
  return writer.groups(ceil_div(count, per_group),
                       std::string{R"(const int per_group = 256 / (int)lanes;
const int lane = THREAD / (int)lane_step & ((int)lanes - 1);
const idx line = GROUP * per_group + (THREAD / (int)line_step & (per_group - 1));
const bool is_real = line < lines;
)"}
                           .append(body));
}

std::optional<Method> line_method(const Task& task) {
  const core::Op& op = main_op(task).op;
  const auto method = [&](std::string name, void (*write)(Job&)) {
    return Method{std::move(name), along_input(task).order(), write};
  };
  if (op.is<ops::Reduce>()) return method("reduction", write_reduction);
  if (task.first().op->is_elementwise) return std::nullopt;
  if (op.is<ops::ArgExtreme>())
    return method(op.as<ops::ArgExtreme>().largest ? "argmax" : "argmin", write_arg_extreme);
  if (op.is<ops::Softmax>())
    return method(op.as<ops::Softmax>().logarithm ? "log_softmax" : "softmax", write_softmax);
  if (op.is<ops::RowNorm>())
    return method(op.as<ops::RowNorm>().centres ? "layer_norm" : "rms_norm", write_norm);
  if (op.is<ops::Cumsum>()) return method(op->name, write_cumsum);
  if (op.is<ops::Argsort>()) return method(op->name, write_argsort);
  return std::nullopt;
}
}  // namespace onednnl::generated
