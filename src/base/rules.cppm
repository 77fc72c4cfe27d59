// The shape rules. The compiler runs them with `dyn` and names in places, the run time with real
// sizes.
export module onednnl.core:rules;
import :dims;
import :names;

export namespace onednnl::core {
/// How a convolution or a pool moves over one spatial axis.
struct Window {
  Extent size = 1;
  Extent stride = 1;
  Extent dilation = 1;
  Extent before = 0;
  Extent after = 0;

  constexpr Extent reach() const { return (size - 1) * dilation + 1; }
};
}  // namespace onednnl::core

export namespace onednnl::core::rules {
/// The shape of a result, or the rule that the operands break.
struct Inferred {
  Dims shape = {};
  const char* broken = nullptr;

  constexpr explicit operator bool() const { return broken == nullptr; }
};

/// A name agrees with itself, with `dyn` and with any size.
constexpr bool agree(Extent a, Extent b) {
  return a == b || a == dyn || b == dyn || is_name(a) != is_name(b);
}
constexpr Extent known(Extent a, Extent b) { return a == dyn ? b : a; }
constexpr int axis(Extent given, int rank) {
  return static_cast<int>(given < 0 ? given + rank : given);
}

/// What is wrong with the names of two shapes that are lined up at their last axes, or null. Beside
/// two different names, that is a name on different axes of the two. Only `[n, 1]` with `[1, n]`
/// says that this is meant.
constexpr const char* misnamed(const Dims& a, const Dims& b) {
  const auto at = [](const Dims& x, int i) { return i <= x.rank() ? x[-i] : dyn; };
  const char* broken = nullptr;
  for (int i = 1; i <= a.rank(); ++i) {
    if (!is_name(a[-i]) || a[-i] == at(b, i)) continue;
    if (is_name(at(b, i))) return "two different names meet";
    for (int j = 1; j <= b.rank(); ++j)
      if (b[-j] == a[-i] && at(a, j) != a[-i] && (at(a, j) != 1 || at(b, i) != 1))
        broken = "one name is on different axes";
  }
  return broken;
}

constexpr Inferred same(const Dims& a, const Dims& b) {
  if (a.rank() != b.rank()) return {a, "the ranks differ"};
  if (const char* broken = misnamed(a, b)) return {a, broken};
  Dims out = a;
  for (int i = 0; i < a.rank(); ++i) {
    if (!agree(a[i], b[i])) return {a, "the extents differ"};
    out[i] = known(a[i], b[i]);
  }
  return {out};
}

/// Where a name meets a size, the operand of the higher rank decides, or else the first.
constexpr Inferred broadcast(const Dims& a, const Dims& b) {
  if (a.rank() < b.rank()) return broadcast(b, a);
  if (const char* broken = misnamed(a, b)) return {a, broken};
  Dims out = a;
  for (int i = 1; i <= b.rank(); ++i) {
    const Extent x = a[-i], y = b[-i];
    if (x != 1 && y != 1 && !agree(x, y)) return {out, "the extents do not broadcast"};
    out[-i] = x == 1 ? y : y == 1 ? x : known(x, y);
  }
  return {out};
}

/// Broadcasting that may enlarge `a` alone.
constexpr Inferred broadcast_to(const Dims& a, const Dims& target) {
  if (const char* broken = misnamed(a, target)) return {target, broken};
  bool fits = a.rank() <= target.rank();
  for (int i = 1; fits && i <= a.rank(); ++i) fits = a[-i] == 1 || agree(a[-i], target[-i]);
  return {target, fits ? nullptr : "the first does not broadcast to the second"};
}

constexpr Inferred matmul(const Dims& a, const Dims& b) {
  const auto batch = [](const Dims& x) { return x.slice(0, x.rank() - 2); };
  Inferred out = broadcast(batch(a), batch(b));
  if (a.rank() > 1) out.shape.push_back(a[-2]);
  if (b.rank() > 1) out.shape.push_back(b[-1]);
  if (!agree(a[-1], b[b.rank() > 1 ? -2 : -1])) out.broken = "the inner extents differ";
  return out;
}

/// `axes` may be negative. An empty list reduces every axis.
constexpr Dims reduce(const Dims& x, const Dims& axes, bool keep) {
  Dims out;
  for (int i = 0; i < x.rank(); ++i) {
    const bool reduced = axes.rank() == 0 || axes.contains(i) || axes.contains(i - x.rank());
    if (!reduced || keep) out.push_back(reduced ? 1 : x[i]);
  }
  return out;
}

constexpr bool distinct(const Dims& axes, int rank) {
  for (int i = 0; i < axes.rank(); ++i)
    for (int j = 0; j < i; ++j)
      if (axis(axes[i], rank) == axis(axes[j], rank)) return false;
  return true;
}

constexpr Dims flatten(const Dims& x, int first, int last) {
  Extent joined = 1;
  for (const Extent extent : x.slice(first, last + 1)) {
    if (is_size(joined) && is_size(extent))
      joined *= extent;
    else if (extent != 1)
      joined = joined == 1 ? extent : dyn;
  }
  return x.slice(0, first) + Dims{joined} + x.slice(last + 1, x.rank());
}

constexpr Inferred concat(const Dims& a, const Dims& b, int along) {
  if (a.rank() != b.rank()) return {a, "the ranks differ"};
  Inferred out = same(a.with(along, dyn), b.with(along, dyn));
  if (!out) out.broken = "the extents differ outside the joined axis";
  if (is_size(a[along]) && is_size(b[along])) out.shape[along] = a[along] + b[along];
  return out;
}

constexpr Dims take(const Dims& x, const Dims& indices, int along) {
  return x.slice(0, along) + indices + x.slice(along + 1, x.rank());
}

/// Batch and channels of a convolution; the spatial extents are left `dyn`.
constexpr Inferred conv(const Dims& x, const Dims& weight, Extent groups) {
  const Dims out = Dims::filled(x.rank(), dyn).with(0, x[0]).with(1, weight[0]);
  if (!is_size(x[1]) || !is_size(weight[1])) return {out, misnamed({x[1]}, {weight[1]})};
  const bool fits = weight[1] > 0 && x[1] % weight[1] == 0 && agree(x[1] / weight[1], groups);
  return {out, fits ? nullptr : "the input's channels are not the weight's times the groups"};
}

constexpr Inferred conv_transpose(const Dims& x, const Dims& weight, Extent groups) {
  const Extent channels = is_size(weight[1]) && is_size(groups) ? weight[1] * groups : dyn;
  return {Dims::filled(x.rank(), dyn).with(0, x[0]).with(1, channels),
          agree(x[1], weight[0]) ? nullptr : "the input's channels are not the weight's"};
}

/// How many places a window takes on an axis. In ceil mode none starts in the trailing padding.
constexpr Extent places(Extent extent, const Window& window, bool ceil_mode) {
  const Extent room =
      extent + window.before + window.after - window.reach() + (ceil_mode ? window.stride - 1 : 0);
  if (room < 0) return 0;
  const Extent last = room / window.stride;
  return ceil_mode && last * window.stride >= extent + window.before ? last : last + 1;
}

/// Queries [..., heads, rows, depth] over keys and values [..., key heads, length, depth].
constexpr Inferred attention(const Dims& q, const Dims& k, const Dims& v) {
  const Dims out = q.with(-1, v[-1]);
  if (!agree(q[-1], k[-1])) return {out, "queries and keys differ in their last axis"};
  if (!same(k.with(-1, dyn), v.with(-1, dyn)))
    return {out, "keys and values differ outside their last axis"};
  if (!same(q.slice(0, q.rank() - 3), k.slice(0, k.rank() - 3)))
    return {out, "queries and keys differ in their batch"};
  if (q.rank() < 3 || q[-3] == k[-3]) return {out};
  if (is_size(q[-3]) && is_size(k[-3]) && (k[-3] == 0 || q[-3] % k[-3] != 0))
    return {out, "the query heads are not a multiple of the key heads"};
  // Grouped keys may have another name for their heads. At rank 3 that axis is often the batch.
  if (q.rank() == 3 && !agree(q[0], k[0]) && is_name(q[0]))
    return {out, "queries and keys differ in their first axis"};
  if ((is_name(q[-3]) && k.contains(q[-3])) || (is_name(k[-3]) && q.contains(k[-3])))
    return {out, "the heads of one are another axis of the other"};
  return {out};
}
}  // namespace onednnl::core::rules
