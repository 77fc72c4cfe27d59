// Attention and its gradient. Scores are computed where they are needed, and never stored.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
using core::text;
using ops::Attention;

/// Declares `keys` and `KEYS(row)`. They are 0 if a length or a row of the cache is out of range.
void declare_lengths(Job& job, Writer& writer) {
  const Dims& cache = job.task[Attention::k].shape;
  if (!job.task.has(Attention::key_length)) {
    writer.define("KEYS(row)", "keys");
    return writer.statement("const idx keys = capacity;");
  }
  const Array lengths = job.input(Attention::key_length);
  writer.array("key_length", lengths.broadcast_to({job.task[Attention::q].shape[0]}), {0});
  writer.index("cache_rows", cache[0]);
  writer.fault("BAD_LENGTH", [capacity = cache[2]](Extent keys) {
    core::fail(Errc::out_of_range, "the key length {} is not between 0 and the {} keys there are",
               keys, capacity);
  });
  writer.define("HAS_PLACE(j)",
                job.task.has(Attention::rows)
                    ? "(places(places_at(j)) >= 0 && places(places_at(j)) < cache_rows)"
                    : "true");
  writer.define("KEYS(row)",
                "(keys == 0 ? 0 : (idx)key_length(key_length_at(QUOTIENT(row, of_sequence))))");
  // The update of the cache has reported a row that is out of range.
  writer.statement(R"(idx keys = 0;
bool is_in_range = true;
for (idx j = 0; j < sequences; ++j) {
  const s64 length = key_length(key_length_at(j));
  if ((length < 0 || length > capacity) && GROUP == 0 && THREAD == 0) BAD_LENGTH(length);
  is_in_range = is_in_range && length >= 0 && length <= capacity && HAS_PLACE(j);
  keys = is_in_range ? GREATER(keys, (idx)length) : 0;
})");
}

/// A `row` counts the queries of all heads and batches. Declares `SEEN(row)` and `UNSEEN(row)`, the
/// end and the start of the keys that a query sees, `SCORE(row, key)`, and the elements `Q(row,
/// d)`, `K(row, key, d)` and `V(row, key, d)`. `keys` is the greatest key length.
Writer attention_writer(Job& job) {
  const Task& task = job.task;
  const auto& op = job.head().op.as<Attention>();
  const Array q = job.input(Attention::q), k = job.input(Attention::k), v = job.input(Attention::v);
  const DType lane = lane_of(q.dtype);
  const Extent capacity = k.shape[2];
  Writer writer = job.writer();
  writer.type("L", lane);
  writer.real("factor", op.scale, lane);
  writer.index("queries", q.shape[2]);
  writer.index("sharing", q.shape[1] / k.shape[1] * q.shape[2]);
  writer.index("capacity", capacity);
  writer.index("q_depth", q.shape[3]);
  writer.index("v_depth", v.shape[3] - (v.dtype == DType::s8 ? 1 : 0));
  writer.index("sequences", q.shape[0]);
  writer.index("of_sequence", q.shape[1] * q.shape[2]);
  writer.index("causal", op.causal);
  const auto rows = [&](const std::string& name, const Array& array, const Dims& order) {
    writer.array(name, array, order);
    writer.index(name + "_step", array.strides[3]);
  };
  rows("q", q, {0, 1, 2});
  writer.define("Q(row, d)", "q(q_at(row) + (d) * q_step)");
  if (task.has(Attention::rows)) {
    writer.array("places", job.input(Attention::rows), {0});
    writer.index("key_heads", k.shape[1]);
  }
  writer.define("HEAD(row)", task.has(Attention::rows)
                                 ? "((idx)places(places_at(QUOTIENT(row, of_sequence))) * "
                                   "key_heads + REST(QUOTIENT(row, sharing), key_heads))"
                                 : "QUOTIENT(row, sharing)");
  writer.define("STEP(power)", "((power) == -128 ? NOT_A_NUMBER : exp2((f32)(power) * 0.25f))");
  for (const auto& [name, macro, array] : {std::tuple{"key_row", "K", k}, {"value_row", "V", v}}) {
    rows(name, array, {0, 1});
    writer.index(text("{}_key", name), array.strides[2]);
    writer.define(text("{}(row, key, d)", macro),
                  text("{0}({0}_at(HEAD(row)) + (key) * {0}_key + (d) * {0}_step)", name));
  }
  const bool has_steps = k.dtype == DType::s8;
  writer.define("VALUE(row, key, d)", has_steps
                                          ? "((f32)V(row, key, d) * STEP(V(row, key, v_depth)))"
                                          : "V(row, key, d)");

  // Partial sums of 64 terms keep a deep product accurate.
  writer.function(
      text(R"({0} dot_{1}_{2}(GLOBAL {1}* a, idx a_step, GLOBAL {2}* b, idx b_step, idx count) {{
  {0} total = 0;
  for (idx first = 0; first < count; first += 64) {{
    {0} part = 0;
    for (idx d = first; d < LESSER(first + 64, count); ++d) part = fma({3}(a[d * a_step]), ({0}){4}(b[d * b_step]), part);
    total += part;
  }}
  return total;
}})",
           lane, q.dtype, k.dtype, widening(q.dtype), widening(k.dtype)));
  writer.define("DOT", text("dot_{}_{}", q.dtype, k.dtype));
  std::string score =
      "DOT(q_data + q_at(row), q_step, key_row_data + key_row_at(HEAD(row)) + (key) * "
      "key_row_key, "
      "key_row_step, q_depth) * factor";
  if (has_steps) score += " * STEP(K(row, key, q_depth))";
  if (op.soft_cap > 0) {
    writer.real("cap", op.soft_cap, lane);
    score = "cap * tanh(" + score + " / cap)";
  }
  const Dims scores = q.shape.with(3, capacity);
  if (task.has(Attention::counted)) {
    rows("counted", job.input(Attention::counted).broadcast_to(scores), {0, 1, 2});
    score = "(counted(counted_at(row) + (key) * counted_step) ? " + score + " : 0)";
  }
  if (task.has(Attention::mask)) {
    rows("mask", job.input(Attention::mask).broadcast_to(scores), {0, 1, 2});
    score += " + mask(mask_at(row) + (key) * mask_step)";
  }
  writer.define("SCORE(row, key)", "(" + score + ")");

  writer.define("SEEN(row)", "(causal ? REST(row, queries) + 1 + KEYS(row) - queries : KEYS(row))");
  writer.index("window", std::min(op.window, capacity));
  writer.define("UNSEEN(row)", "(window > 0 ? GREATER(SEEN(row) - window, 0) : 0)");
  declare_lengths(job, writer);
  return writer;
}

// 32 threads share a query. They take 32 keys at a time, and each keeps four columns of the
// weighted sum, which is scaled down whenever a higher score turns up.
void write_attention(Job& job) {
  const Dims& shape = job.head().shape;
  const Extent rows = shape.product() / shape[3], bands = core::ceil_div(shape[3], 128);
  Writer writer = attention_writer(job);
  writer.type("T", job.widest());
  writer.real("if_no_key", job.head().op.as<Attention>().if_no_key, lane_of(job.head().dtype));
  writer.index("rows", rows);
  writer.index("bands", bands);
  declare_store(job, writer);
  writer.groups(core::ceil_div(rows, 8) * bands, R"(SHARED L scores[256];
SHARED L weights[256];
const int lane = THREAD & 31, own = THREAD - lane;
const idx first_row = QUOTIENT(GROUP, bands) * 8, last_row = LESSER(first_row + 7, rows - 1);
const idx row = LESSER(first_row + (THREAD >> 5), last_row), seen = SEEN(row), unseen = UNSEEN(row);
const idx column = REST(GROUP, bands) * 128 + lane;
const bool is_one_head = QUOTIENT(first_row, queries) == QUOTIENT(last_row, queries);
const idx end = is_one_head ? SEEN(last_row) : keys;
L top = -INF;
T total = 0, sums[4] = {0, 0, 0, 0};
for (idx first = is_one_head ? UNSEEN(first_row) : 0; first < end; first += 32) {
  const L score = first + lane >= unseen && first + lane < seen ? SCORE(row, first + lane) : -INF;
  scores[THREAD] = score;
  BARRIER;
  L higher = top;
  for (int j = 0; j < 32; ++j) higher = fmax(higher, scores[own + j]);
  weights[THREAD] = exp(score - (higher == -INF ? 0 : higher));
  BARRIER;
  const L fade = top == -INF ? 1 : exp(top - higher);
  const int count = (int)LESSER(GREATER(seen - first, 0), 32);
  L part = 0;
  for (int j = 0; j < count; ++j) part += weights[own + j];
  total = total * fade + part;
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    part = 0;
    for (int j = (int)LESSER(GREATER(unseen - first, 0), 32); j < count && column + c * 32 < v_depth; ++j)
      part = fma(weights[own + j], VALUE(row, first + j, column + c * 32), part);
    sums[c] = sums[c] * fade + part;
  }
  top = higher;
}
for (int c = 0; c < 4; ++c)
  if (first_row + (THREAD >> 5) < rows && column + c * 32 < v_depth)
    STORE(row * v_depth + column + c * 32, total != 0 ? sums[c] / total : sums[c] * if_no_key);)");
}

// One pass finds what each query's weights are normalised by. Each gradient is then a product
// whose left operand is computed from that.
void write_attention_gradient(Job& job) {
  const Dims q = job.task[Attention::q].shape, k = job.task[Attention::k].shape;
  const Extent rows = q.product() / q[3], heads = k[0] * k[1], sharing = rows / heads;
  const DType lane = lane_of(job.head().dtype);
  const Array statistics = job.recipe.scratch(lane, {rows, 3});
  const auto gradient_writer = [&] {
    Writer writer = attention_writer(job);
    const Array upstream = job.input(ops::AttentionGradient::upstream);
    writer.array("g", upstream, {0, 1, 2});
    writer.index("g_step", upstream.strides[3]);
    writer.array("statistics", statistics);
    writer.define("TO_WEIGHT(row, key)",
                  "DOT(g_data + g_at(row), g_step, value_row_data + value_row_at(QUOTIENT(row, "
                  "sharing)) + (key) "
                  "* value_row_key, value_row_step, v_depth)");
    writer.define("COUNTS(row, key)", "((key) < SEEN(row) && statistics((row) * 3 + 1) != 0)");
    writer.define("WEIGHT(row, key)",
                  "(exp(SCORE(row, key) - statistics((row) * 3)) / statistics((row) * 3 + 1))");
    writer.define("TO_SCORE(row, key)",
                  "(COUNTS(row, key) ? WEIGHT(row, key) * (TO_WEIGHT(row, key) - statistics((row) "
                  "* 3 + 2)) * factor : 0)");
    return writer;
  };

  Writer first = gradient_writer();
  first.type("T", job.widest());
  first.define("ADD(a, b)", "((a) + (b))");
  Lines{rows, k[2], false}.write(first, R"(SHARED L tops[256];
SHARED T totals[256];
SHARED T means[256];
const idx seen = is_real ? SEEN(line) : 0;
L top = -INF;
for (idx key = lane; key < seen; key += lanes) top = fmax(top, SCORE(line, key));
COMBINE(tops, top, fmax);
if (top == -INF) top = 0;
T total = 0, mean = 0;
for (idx key = lane; key < seen; key += lanes) {
  const L weight = exp(SCORE(line, key) - top);
  total += weight;
  mean += (T)weight * TO_WEIGHT(line, key);
}
COMBINE(totals, total, ADD);
COMBINE(means, mean, ADD);
if (is_real && lane == 0) {
  set_statistics(line * 3, top);
  set_statistics(line * 3 + 1, total);
  set_statistics(line * 3 + 2, mean / total);
})");

  const auto gradient = [&](int index, const char* left, const char* right) {
    const Array result = job.output(index);
    const bool is_of_queries = index == Attention::q;
    Writer writer = gradient_writer();
    writer.array("result", result, Dims::iota(4));
    writer.define("ROW(j)", "(batch * sharing + (j))");
    writer.define("LEFT(batch, m, k)", left);
    writer.define("RIGHT(batch, k, n)", right);
    writer.define("PUT(batch, m, n, sum)",
                  "set_result(result_at(((batch) * rows + (m)) * columns + (n)), sum)");
    Product{.batches = heads,
            .rows = is_of_queries ? sharing : k[2],
            .columns = result.shape[3],
            .depth = is_of_queries ? k[2] : sharing,
            .sums = lane,
            .is_left_costly = true}
        .write(writer);
  };
  gradient(Attention::q, "TO_SCORE(ROW(m), k)", "((k) < keys ? K(ROW(0), k, n) : 0)");
  gradient(Attention::k, "TO_SCORE(ROW(k), m)", "Q(ROW(k), n)");
  if (job.output(Attention::v).shape.product() > 0)
    gradient(Attention::v, "(COUNTS(ROW(k), m) ? WEIGHT(ROW(k), m) : 0)",
             "g(g_at(ROW(k)) + (n) * g_step)");
}
}  // namespace

std::optional<Method> attention_method(const Task& task) {
  const core::Op& op = task.first().op;
  if (op.is<Attention>()) return Method{"attention", Dims::iota(4), write_attention};
  if (op.is<ops::AttentionGradient>())
    return Method{"attention gradient", Dims::iota(4), write_attention_gradient, false};
  return std::nullopt;
}
}  // namespace onednnl::generated
