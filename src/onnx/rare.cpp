// Importers of the ops that few models use.
module;
#include <bit>

#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
/// Integers in the order of the elements. Both zeros are equal, and so are all NaNs, which are
/// last.
Extents sort_keys(const Value& x) {
  if (!core::is_floating(x.dtype())) return integers_in(x);
  Extents keys;
  keys.reserve(x.size());
  for (const double number : reals_in(x)) {
    const auto size = std::bit_cast<Extent>(std::abs(number));
    keys.push_back(std::isnan(number) ? std::numeric_limits<Extent>::max()
                   : number < 0       ? -size
                                      : size);
  }
  return keys;
}

/// The rows of a matrix that has columns, each with its first element: in order, and stable.
std::vector<std::pair<Extent, Extent>> sorted_rows(const Extents& keys, Extent width) {
  std::vector<std::pair<Extent, Extent>> rows(keys.size() / width);
  for (Extent i = 0; i < std::ssize(rows); ++i) rows[i] = {keys[i * width], i};
  std::stable_sort(rows.begin(), rows.end(), [&](const auto& a, const auto& b) {
    if (width == 1 || a.first != b.first) return a.first < b.first;
    const Extent *left = &keys[a.second * width], *right = &keys[b.second * width];
    return std::lexicographical_compare(left, left + width, right, right + width);
  });
  return rows;
}

Values unique(In n) {
  const Value x = n.attribute("axis") ? n[0] : ops::reshape(n[0], {n[0].size()});
  const int axis = n.attribute("axis") ? n.axis(0) : 0;
  const Extent count = x.shape()[axis], width = x.shape().without(axis).product();
  check(width > 0, Errc::invalid_shape, "the slices of {} are empty", x);
  const Extents keys =
      sort_keys(ops::transpose(x, Dims{axis} + Dims::iota(x.rank()).without(axis)));
  Extents firsts, groups(count);
  for (const auto& [key, row] : sorted_rows(keys, width)) {
    const Extent* own = &keys[row * width];
    if (firsts.empty() || !std::equal(own, own + width, &keys[firsts.back() * width]))
      firsts.push_back(row);
    groups[row] = std::ssize(firsts) - 1;
  }
  if (!n.flag("sorted", true)) {
    Extents renumbered(firsts.size(), -1);
    firsts.clear();
    for (Extent row = 0; row < count; ++row) {
      Extent& number = renumbered[groups[row]];
      if (number < 0) {
        number = std::ssize(firsts);
        firsts.push_back(row);
      }
      groups[row] = number;
    }
  }
  Extents sizes(firsts.size());
  for (const Extent group : groups) ++sizes[group];
  const Value indices = tensor_of(firsts, {std::ssize(firsts)});
  return {ops::take(x, axis, indices), indices, tensor_of(groups, {count}),
          tensor_of(sizes, indices.shape())};
}

/// Gauss's elimination in f64, by the largest element of each column.
Value determinant(In n) {
  const Dims& shape = n.ranked(0, 2).shape();
  const Extent side = shape[-1];
  check(shape[-2] == side, Errc::invalid_shape, "{} is not square", n[0]);
  check(side <= 1024, Errc::unimplemented, "{} has more than 1024 rows", n[0]);
  const Dims batch = shape.slice(0, shape.rank() - 2);
  Value x = ops::reshape(ops::cast(n[0], DType::f64), {batch.product(), side, side});
  Value total = filled(DType::f64, {batch.product(), 1, 1}, 1);
  for (Extent left = side; left > 0; --left) {
    const auto head = [](const Value& of, int axis) { return ops::slice(of, axis, 0, 1); };
    const auto tail = [&](const Value& of, int axis) { return ops::slice(of, axis, 1, left); };
    const Value best = ops::argmax(ops::abs(head(x, 2)), {1}, true);
    const Value row = ops::gather(x, 1, ops::broadcast_to(best, x.shape().with(1, 1)));
    const Value others =
        tail(ops::where(ops::equal(positions(left, 1, 3), best), head(x, 1), x), 1);
    const Value pivot = head(row, 2);
    total = total * ops::where(ops::equal(best, 0), pivot, ops::neg(pivot));
    x = tail(others, 2) -
        head(others, 2) / ops::where(ops::equal(pivot, 0), 1, pivot) * tail(row, 2);
  }
  return ops::cast(ops::reshape(total, batch), n[0].dtype());
}

Value bit_cast(In n) {
  const DType from = n.declared_type(0), to = checked_dtype(n.integer("to", 0));
  check(core::size_of(from) == core::size_of(to), Errc::invalid_data_type,
        "{} and {} differ in width", from, to);
  const Value given = runtime::readable(n[0]);
  const core::Recording eager{nullptr};
  const Value bits = core::owned_copy(ops::cast(given, from));
  // A boolean holds 0 or 1.
  return ops::cast({to == DType::boolean ? DType::u8 : to, bits.layout(), bits.buffer()}, to);
}

/// The number of each n-gram of the pool whose length counts.
std::map<Extents, Extent> counted_grams(In n, Extent shortest, Extent longest) {
  const Extents pool = n.integers("pool_int64s"), columns = n.integers("ngram_indexes");
  Extents starts = n.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  std::map<Extents, Extent> grams;
  std::size_t next = 0;
  for (Extent length = 1; length < std::ssize(starts); ++length) {
    const Extent first = starts[length - 1], end = starts[length];
    check(first >= 0 && first <= end && end <= std::ssize(pool) && (end - first) % length == 0,
          Errc::invalid_arguments, "ngram_counts does not cut the pool into n-grams");
    for (auto at = pool.begin() + first; at < pool.begin() + end; at += length, ++next) {
      check(next < columns.size() && columns[next] >= 0 && columns[next] < core::max_elements,
            Errc::invalid_arguments, "ngram_indexes has no column for n-gram {}", next);
      if (length < shortest || length > longest) continue;
      check(grams.emplace(Extents{at, at + length}, next).second, Errc::invalid_arguments,
            "n-gram {} is in the pool twice", next);
    }
  }
  check(next > 0 && next == columns.size(), Errc::invalid_arguments,
        "the pool has {} n-grams, and ngram_indexes {}", next, columns.size());
  return grams;
}

Value tf_idf(In n) {
  check(!n.attribute("pool_strings"), Errc::unimplemented, "a pool of strings is not supported");
  const Extent shortest = n.sizes("min_gram_length", 1, 1)[0];
  const Extent longest =
      std::min(n.sizes("max_gram_length", 1, shortest)[0], std::ssize(n.integers("ngram_counts")));
  const Extent skips = n.sizes("max_skip_count", 1, 0)[0];
  const std::map<Extents, Extent> grams = counted_grams(n, shortest, longest);
  const Extents columns = n.integers("ngram_indexes"), items = integers_in(n.ranked(0, 1, 2));
  const Extent width = *std::max_element(columns.begin(), columns.end()) + 1;
  const Dims shape = n[0].shape().with(-1, width);
  core::check_shape(shape);
  const Extent line = n[0].shape()[-1];
  const std::string_view mode = n.choice("mode", {"TF", "IDF", "TFIDF"});
  const Attribute* weights = mode == "TF" ? nullptr : n.attribute("weights");
  check(!weights || weights->reals.size() == columns.size(), Errc::invalid_arguments,
        "it needs a weight for each of its {} n-grams", columns.size());
  Extents hits, gram;
  std::vector<float> amounts;
  for (Extent start = 0; start < std::ssize(items); ++start) {
    const Extent room = line - start % line;
    for (Extent step = 1; step <= std::min(skips + 1, room); ++step) {
      gram.clear();
      for (Extent at = 0; at < room && std::ssize(gram) < longest; at += step) {
        gram.push_back(items[start + at]);
        // A single item counts once, whatever is skipped after it.
        const auto found = at == 0 && step > 1 ? grams.end() : grams.find(gram);
        if (found == grams.end()) continue;
        hits.push_back(start / line * width + columns[found->second]);
        amounts.push_back(weights ? static_cast<float>(weights->reals[found->second]) : 1);
      }
    }
  }
  const Dims all{std::ssize(hits)};
  const auto put = mode == "IDF" ? ops::scatter : ops::scatter_add;
  return ops::reshape(put(filled(DType::f32, {shape.product()}, 0), 0, tensor_of(hits, all),
                          tensor_of(amounts, all)),
                      shape);
}

Values causal_conv(In n) {
  const Dims& shape = n.ranked(0, 3, 3).shape();
  const Extent taps = n.ranked(1, 3, 3).shape()[2];
  check(taps > 0 && n[1].shape() == Dims{shape[1], 1, taps}, Errc::invalid_shape,
        "the weight {} is not a filter for each channel of {}", n[1], n[0]);
  const Dims remembered = shape.with(2, taps - 1);
  const Value past = n.optional(3) ? n[3] : filled(n[0].dtype(), remembered, 0);
  check(past.shape() == remembered, Errc::invalid_shape, "the state {} should have the shape {}",
        past, remembered);
  const Value all = ops::concat({past, n[0]}, 2);
  const Value y =
      n[0].size() == 0 ? n[0] : ops::conv(all, n[1], n.optional(2), {.groups = shape[1]});
  return {n.choice("activation", {"none", "silu", "swish"}) == "none" ? y : ops::silu(y),
          ops::slice(all, 2, shape[2], all.shape()[2])};
}

/// One token at a time.
Values linear_attention(In n) {
  const std::string_view rule =
      n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule.starts_with("gated"), corrects = rule.ends_with("delta");
  check(decays == (n.optional(4) != nullptr) && corrects == (n.optional(5) != nullptr),
        Errc::invalid_arguments, "the rule \"{}\" takes {} decay and {} beta", rule,
        decays ? "a" : "no", corrects ? "a" : "no");
  const Extent heads = n.sizes("kv_num_heads", 1, 1)[0], queries = n.sizes("q_num_heads", 1, 1)[0];
  const Extent batch = n.ranked(0, 3, 3).shape()[0], steps = n[0].shape()[1];
  check(steps <= 4096, Errc::unimplemented, "more than 4096 tokens are not supported");
  check(queries % heads == 0, Errc::invalid_arguments, "{} query heads cannot share {} key heads",
        queries, heads);
  const auto split = [&](int operand, Extent count, Extent rows) {
    const Dims& shape = n.ranked(operand, 3, 3).shape();
    check(shape[0] == batch && shape[1] == steps && shape[2] > 0 && shape[2] % (count * rows) == 0,
          Errc::invalid_shape, "its input {} is not {} heads for each token of {}", n[operand],
          count * rows, n[0]);
    return ops::reshape(n[operand], {batch, steps, count, rows, shape[2] / (count * rows)});
  };
  const Value q = split(0, heads, queries / heads), k = split(1, heads, 1), v = split(2, heads, 1);
  const Dims held{batch, heads, k.shape()[4], v.shape()[4]};
  Value state = n.optional(3) ? n[3] : filled(q.dtype(), held, 0);
  const Value kept = decays ? ops::exp(ops::swap_axes(split(4, heads, 1), 3, 4)) : Value{};
  const Value beta = corrects ? split(5, n[5].size() == batch * steps ? 1 : heads, 1) : Value{};
  check(state.shape() == held && q.shape()[4] == held[2] && (!corrects || beta.shape()[4] == 1) &&
            (!decays || kept.shape()[3] == 1 || kept.shape()[3] == held[2]),
        Errc::invalid_shape, "the queries, the past, the decay or beta do not fit a state of {}",
        held);
  Values read{filled(q.dtype(), q.shape().with(1, 0).with(4, held[3]), 0)};
  for (Extent step = 0; step < steps; ++step) {
    const auto now = [&](const Value& x) { return ops::select(x, 1, step); };
    if (decays) state = state * now(kept);
    const Value news = corrects ? now(beta) * (now(v) - ops::matmul(now(k), state)) : now(v);
    state = state + ops::swap_axes(now(k), 2, 3) * news;
    read.push_back(ops::unsqueeze(ops::matmul(now(q), state), 1));
  }
  const double scale = n.real("scale", 0);
  return {ops::flatten(ops::concat(read, 1), 2, 4) *
              (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(held[2]))),
          n.optional(3) ? state : ops::cast(state, n.declared_type(0))};
}

constexpr Importer rare_table[] = {
    {"BitCast", bit_cast, reads<0>},
    {"CausalConvWithState", causal_conv},
    {"Det", determinant},
    {"LinearAttention", linear_attention},
    {"TfIdfVectorizer", tf_idf, reads<0>},
    {"Unique", unique, reads<0>},
};
}  // namespace

std::span<const Importer> rare_importers() { return rare_table; }
}  // namespace onednnl::importer
