// Kernels that move elements, and the checks that they and others make of a tensor's values.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
/// Declares `IS_BAD(index)`, and `BAD_INDEX(index)` to report one.
void declare_range(Writer& writer, Extent length) {
  writer.index("extent", length);
  writer.define("IS_BAD(index)", "((u64)(index) >= (u64)extent)");
  writer.fault("BAD_INDEX", [length](Extent index) {
    core::fail(Errc::out_of_range, "the index {} is out of range for an axis of {}", index, length);
  });
}

void write_lookup(Job& job) {
  const Node& node = job.head();
  const auto* take = node.op.get_if<ops::Take>();
  const Extent axis = take ? take->axis : node.op.as<ops::Gather>().axis;
  const Array x = job.input(ops::Take::x), indices = job.input(ops::Take::indices);
  const Writer::Strided both[] = {
      {"x_at", x.strides.with(axis, 0)},
      {"indices_at",
       take ? Dims::filled(x.shape.rank(), 0).with(axis, indices.strides[0]) : indices.strides}};
  Writer writer = job.writer();
  writer.array("x", x);
  writer.array("indices", indices);
  writer.walk(node.shape, job.order, both);
  writer.index("x_step", x.strides[axis]);
  declare_range(writer, x.shape[axis]);
  declare_store(job, writer);
  writer.each(node.shape.product(), R"(const s64 index = indices(indices_at(i));
if (IS_BAD(index)) BAD_INDEX(index);
STORE(i, IS_BAD(index) ? 0 : x(x_at(i) + (idx)index * x_step));)");
}

/// The result starts out as the first operand, and may take its place.
void start_from_input(Job& job) {
  const Array x = job.input(0), result = job.output();
  write_copy(job.writer(), x, result).is_idle_in_place = true;
  if (core::same_layout(x.shape, x.strides, result.strides)) job.recipe.overwrites = {0};
}

// One thread has all the indices that could name one element, so equal indices give one result.
void write_scatter(Job& job) {
  const auto& op = job.head().op.as<ops::Scatter>();
  const Array indices = job.input(ops::Scatter::indices), source = job.input(ops::Scatter::source),
              result = job.output();
  start_from_input(job);
  if (indices.shape.contains(0)) return;
  const Dims lines = indices.shape.with(op.axis, 1);
  Writer writer = job.writer();
  std::vector<Writer::Strided> all;
  for (const auto& [name, array] : {std::pair<std::string, Array>{"indices", indices},
                                    {"source", source},
                                    {"result", result}}) {
    writer.array(name, array);
    writer.index(name + "_step", array.strides[op.axis]);
    all.push_back({name + "_at", array.strides});
  }
  writer.walk(lines, order_of(result), all);
  writer.index("length", indices.shape[op.axis]);
  declare_range(writer, result.shape[op.axis]);
  writer.define("JOIN(old, new)", !op.adds                          ? "(new)"
                                  : core::is_floating(result.dtype) ? "((old) + (new))"
                                                                    : "((u64)(old) + (u64)(new))");
  writer.each(lines.product(), R"(for (idx j = 0; j < length; ++j) {
  const s64 index = indices(indices_at(i) + j * indices_step);
  if (IS_BAD(index)) {
    BAD_INDEX(index);
    return;
  }
  const idx to = result_at(i) + (idx)index * result_step;
  set_result(to, JOIN(result(to), source(source_at(i) + j * source_step)));
})");
}

// For the undo, the scratch memory keeps the position, or -1, and the elements that were there.
void write_update(Job& job) {
  const Extent axis = job.head().op.as<ops::UpdateSlice>().axis;
  const Array part = job.input(ops::UpdateSlice::part), result = job.output();
  const Array start = job.input(ops::UpdateSlice::start);
  const Extent count = start.shape.product();
  // For each sequence that has a place of its own, the offset of that from the part's own.
  const Array position = job.recipe.scratch(DType::s64, {count + 1}),
              saved = job.recipe.scratch(part.dtype, part.shape);
  Writer check = job.writer();
  check.array("start", start, Dims::iota(start.shape.rank()));
  check.array("position", position);
  check.integer("last", result.shape[axis] - part.shape[axis]);
  check.index("sequences", count);
  check.index("result_step", result.strides[axis]);
  check.index("row_step", result.strides[0]);
  check.index("cache_rows", result.shape[0]);
  check.fault("BAD_START", [count = part.shape[axis], capacity = result.shape[axis]](Extent at) {
    core::fail(Errc::out_of_range,
               "{} elements from index {} on do not fit into the target's capacity of {}", count,
               at, capacity);
  });
  check.fault("BAD_ROW", [rows = result.shape[0]](Extent row) {
    core::fail(Errc::out_of_range,
               "the row {} is given twice, or is not one of the {} that the cache has", row, rows);
  });
  const bool has_rows = job.task.has(ops::UpdateSlice::rows);
  if (has_rows) check.array("rows", job.input(ops::UpdateSlice::rows), {0});
  check.define("ROW(j)", has_rows ? "rows(rows_at(j))" : "(s64)(j)");
  check.each(1, R"(for (idx j = 0; j < sequences; ++j) {
  const s64 at = start(start_at(j)), row = ROW(j);
  if (at < 0 || at > last) BAD_START(at);
  bool is_free = row >= 0 && row < cache_rows;
  for (idx other = 0; other < j; ++other) is_free = is_free && ROW(other) != row;
  if (!is_free) BAD_ROW(row);
  set_position(j + 1, fault[0] ? 0 : (row - j) * row_step + at * result_step);
}
set_position(0, fault[0] ? -1 : 0);)");
  start_from_input(job);

  const auto swap = [&](std::string_view body) {
    Writer writer = job.writer();
    writer.array("position", position);
    writer.array("saved", as_bits(saved));
    writer.array("part", as_bits(part));
    writer.array("result", as_bits(result));
    const Writer::Strided all[] = {
        {"part_at", part.strides},
        {"result_at", result.strides},
        {"sequence_at", Dims::filled(part.shape.rank(), 0).with(0, count > 1 ? 1 : 0)}};
    writer.walk(part.shape, order_of(result), all);
    writer.each(part.shape.product(), std::string{R"(if (position(0) < 0) return;
const idx to = (idx)(result_at(i) + position(sequence_at(i) + 1));
)"}
                                          .append(body));
  };
  if (part.shape.contains(0)) return;
  swap("saved_data[i] = result_data[to];\nresult_data[to] = part_data[part_at(i)];");
  swap("if (fault[0]) result_data[to] = saved_data[i];");
  job.recipe.undo = std::move(job.recipe.passes.back());
  job.recipe.passes.pop_back();
}

void write_concat(Job& job) {
  const Extent axis = job.head().op.as<ops::Concat>().axis;
  Array to = job.output();
  for (int i = 0; i < std::ssize(job.task.operands); ++i) {
    const Array part = job.input(i);
    to.shape = part.shape;
    if (!part.shape.contains(0)) write_copy(job.writer(), part, to);
    to.place.offset += part.shape[axis] * to.strides[axis] * core::size_of(to.dtype);
  }
}

void write_finite_guard(Job& job) {
  const Array watched = job.input(0);
  Writer writer = job.writer();
  writer.array("watched", watched, {0});
  writer.index("count", watched.shape[0]);
  writer.fault("NOT_FINITE", job.head().op.custom->complain);
  writer.each(1, R"(idx j = 0;
while (j < count && fabs(watched(watched_at(j))) < INF) ++j;
if (j < count) NOT_FINITE(j);)");
  write_copy(job.writer(), job.input(1), job.output());
}
}  // namespace

std::optional<Method> indexing_method(const Task& task) {
  const Node& node = task.first();
  const core::Op& op = node.op;
  const Dims plain = Dims::iota(node.shape.rank());
  if (op.is<ops::Take>() || op.is<ops::Gather>()) return Method{op->name, plain, write_lookup};
  if (op.custom && op.custom->complain)
    return Method{"finite guard", plain, write_finite_guard, false};
  if (op.is<ops::Concat>()) return Method{op->name, order_of(task[0]), write_concat, false};
  if (op.is<ops::UpdateSlice>()) return Method{op->name, order_of(task[0]), write_update, false};
  // Sums in bf16 or f16 are widened first.
  if (op.is<ops::Scatter>() && (!op.as<ops::Scatter>().adds || core::size_of(node.dtype) != 2))
    return Method{op->name, order_of(task[0]), write_scatter, false};
  return std::nullopt;
}
}  // namespace onednnl::generated
