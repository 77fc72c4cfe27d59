// The ops that move elements, by position or by index.
#include "reference/op.hpp"

namespace reference {
namespace {
/// The result whose element at each index is the input's at `source(index)`.
Array moved(const Call& call, const Shape& shape, const std::function<Index(Index)>& source) {
  return copied(call.x().type, shape, [&](const Index& i) { return call.x()[source(i)]; });
}

Array reshaped(const Array& x, const Shape& shape) { return {x.type, shape, x.values}; }

/// The shape with `count` axes from `axis` on replaced by others.
Shape spliced(const Shape& shape, Extent axis, Extent count, const Shape& others) {
  return part(shape, 0, axis) + others + part(shape, axis + count, std::ssize(shape));
}

Extent from_start(Extent at, Extent length) { return at < 0 ? at + length : at; }

/// Draws the option "axis", and returns the extent there.
Extent draw_axis(Draw& draw, Call& call) {
  call.options.set("axis", draw.axis(call.x().rank()));
  return call.x().shape[call.axis()];
}

/// Of the axis that a call makes.
Extent new_axis(const Call& call) {
  return from_start(call.options.integer("axis"), call.x().rank() + 1);
}

bool complete_reshape(Draw& draw, Call& call) {
  Shape shape(draw.between(1, 5), 1);
  Extent left = size_of(call.x().shape), target = 0;
  for (Extent factor = 2; left > 1; ++factor) {
    for (; left % factor == 0; left /= factor) {
      target = draw.between(0, std::ssize(shape) - 1);
      shape[target] *= factor;
    }
  }
  if (left == 0) shape[0] = 0;
  if (left != 0 && draw.chance(0.3)) shape[target] = -1;
  if (call.x().values.size() == 1 && draw.chance(0.5)) shape = {};
  call.options.set("shape", shape);
  return true;
}

Array reshape(const Call& call) {
  Shape shape = call.options.list("shape");
  for (Extent& extent : shape)
    if (extent == -1) extent = size_of(call.x().shape) / -size_of(shape);
  return reshaped(call.x(), shape);
}

bool complete_flatten(Draw& draw, Call& call) {
  draw_axis(draw, call);
  call.options.set("last", draw.between(call.axis(), call.x().rank() - 1));
  return true;
}

Array flatten(const Call& call) {
  const Shape& shape = call.x().shape;
  const Extent first = call.axis(), end = call.options.integer("last") + 1;
  return reshaped(call.x(), spliced(shape, first, end - first, {size_of(part(shape, first, end))}));
}

Array permuted(const Call& call, const Index& order) {
  Shape shape;
  for (const Extent axis : order) shape.push_back(call.x().shape[axis]);
  return moved(call, shape, [&](const Index& to) {
    Index from = to;
    for (std::size_t i = 0; i < to.size(); ++i) from[order[i]] = to[i];
    return from;
  });
}

bool complete_swap(Draw& draw, Call& call) {
  const bool last_two = call.x().rank() > 1 && draw.chance(0.5);
  call.options.set("axis", last_two ? -1 : draw.axis(call.x().rank()));
  call.options.set("other", last_two ? -2 : draw.axis(call.x().rank()));
  return true;
}

Array swap_axes(const Call& call) {
  Index order;
  while (std::ssize(order) < call.x().rank()) order.push_back(std::ssize(order));
  std::swap(order[call.axis()], order[from_start(call.options.integer("other"), call.x().rank())]);
  return permuted(call, order);
}

bool complete_broadcast(Draw& draw, Call& call) {
  Shape shape = Shape(call.x().rank() < 6 ? draw.between(0, 1) : 0, 1) + call.x().shape;
  for (Extent& extent : shape)
    if (extent == 1) extent = draw.extent(2 * draw.budget() / std::max<Extent>(size_of(shape), 1));
  call.options.set("shape", shape);
  return true;
}

bool complete_slice(Draw& draw, Call& call) {
  const Extent length = draw_axis(draw, call);
  const bool anywhere = draw.chance(0.3);
  call.options.set("start",
                   anywhere ? draw.between(-length - 2, length + 2) : draw.between(0, length / 2));
  call.options.set("end", anywhere ? draw.between(-length - 2, length + 2)
                                   : draw.between(length / 2 + 1, length + 1));
  call.options.set("step", draw.pick({1, 1, 2, 3}));
  return true;
}

Array sliced(const Call& call, Extent start, Extent end, Extent step = 1) {
  const Extent axis = call.axis(), count = std::max<Extent>((end - start + step - 1) / step, 0);
  return moved(call, with(call.x().shape, axis, count),
               [&](const Index& i) { return with(i, axis, start + i[axis] * step); });
}

Array slice(const Call& call) {
  const Extent length = call.x().shape[call.axis()];
  const auto bound = [&](const char* name) {
    return std::clamp<Extent>(from_start(call.options.integer(name), length), 0, length);
  };
  return sliced(call, bound("start"), bound("end"), call.options.integer("step"));
}

bool complete_select(Draw& draw, Call& call) {
  const Extent length = draw_axis(draw, call);
  if (length > 0) call.options.set("index", draw.axis(length));
  return length > 0;
}

Array select(const Call& call) {
  const Extent at = from_start(call.options.integer("index"), call.x().shape[call.axis()]);
  return reshaped(sliced(call, at, at + 1), spliced(call.x().shape, call.axis(), 1, {}));
}

bool complete_split(Draw& draw, Call& call) {
  const Extent length = draw_axis(draw, call), first = draw.between(0, length),
               second = draw.between(0, length - first);
  call.options.set("sizes", Shape{first, second, length - first - second});
  call.options.set("index", draw.between(0, 2));
  return true;
}

Array split(const Call& call) {
  const Shape sizes = call.options.list("sizes");
  const Extent index = call.options.integer("index");
  Extent start = 0;
  for (const Extent size : part(sizes, 0, index)) start += size;
  return sliced(call, start, start + sizes[index]);
}

bool complete_chunk(Draw& draw, Call& call) {
  const Extent count = draw.between(2, 4);
  call.options.set("count", count);
  call.options.set("index", draw.between(0, count - 1));
  return draw_axis(draw, call) % count == 0;
}

Array chunk(const Call& call) {
  const Extent size = call.x().shape[call.axis()] / call.options.integer("count"),
               index = call.options.integer("index");
  return sliced(call, index * size, (index + 1) * size);
}

bool complete_join(Draw& draw, Call& call) {
  const bool stacks = call.op == "stack";
  call.options.set("axis", draw.axis(call.x().rank() + (stacks ? 1 : 0)));
  const Array x = call.x();
  for (Extent more = draw.between(0, 2); more > 0; --more)
    call.add(draw.array(
        x.type,
        stacks ? x.shape : with(x.shape, call.axis(), draw.extent(x.shape[call.axis()] + 2))));
  std::swap(call.inputs[0], call.inputs[draw.between(0, std::ssize(call.inputs) - 1)]);
  return true;
}

Array concat(const Call& call) {
  const Extent axis = call.axis();
  Extent total = 0;
  for (const Array& input : call.inputs) total += input.shape[axis];
  return copied(call.x().type, with(call.x().shape, axis, total), [&](Index i) {
    const Array* input = call.inputs.data();
    for (; i[axis] >= input->shape[axis]; ++input) i[axis] -= input->shape[axis];
    return (*input)[i];
  });
}

Array stack(const Call& call) {
  const Extent axis = new_axis(call);
  return copied(call.x().type, spliced(call.x().shape, axis, 0, {std::ssize(call.inputs)}),
                [&](const Index& i) { return call.inputs[i[axis]][spliced(i, axis, 1, {})]; });
}

bool complete_tile(Draw& draw, Call& call) {
  Shape repeats(call.x().rank(), 1);
  for (Extent& count : repeats)
    if (size_of(repeats) < 3 && draw.chance(0.5)) count = draw.extent(3);
  call.options.set("repeats", repeats);
  return true;
}

Array tile(const Call& call) {
  Shape shape = call.options.list("repeats");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] *= call.x().shape[axis];
  return moved(call, shape, [&](Index i) {
    for (std::size_t axis = 0; axis < i.size(); ++axis) i[axis] %= call.x().shape[axis];
    return i;
  });
}

Array flip(const Call& call) {
  const Index axes = call.options.list("axes");
  return moved(call, call.x().shape, [&](Index i) {
    for (const Extent axis : axes) {
      Extent& at = i[from_start(axis, call.x().rank())];
      at = call.x().extent(axis) - 1 - at;
    }
    return i;
  });
}

enum PadMode { constant, reflect, replicate, circular };

bool complete_pad(Draw& draw, Call& call) {
  const Index axes = draw.axes(call.x().rank());
  const Extent mode = draw.between(constant, circular), before = draw.between(-1, 3),
               after = draw.between(-1, 3);
  call.options.lists = {{"mode", {Real(mode)}},
                        {"before", {Real(before)}},
                        {"after", {Real(after)}},
                        {"value", {Real(draw.between(0, 1))}}};
  call.options.set("axes", axes);
  return axes.size() <= 2 && std::ranges::all_of(axes, [&](Extent axis) {
           const Extent length = call.x().extent(axis),
                        kept = length + std::min<Extent>(before, 0) + std::min<Extent>(after, 0);
           if (mode == constant) return kept >= 0;
           return kept > 0 && (mode == replicate ||
                               std::max(before, after) < (mode == reflect ? length : kept + 1));
         });
}

Array pad(const Call& call) {
  const Array& x = call.x();
  const Extent mode = call.options.integer("mode"), before = call.options.integer("before"),
               after = call.options.integer("after");
  const Index axes = call.options.list("axes");
  Shape shape = x.shape;
  for (const Extent axis : axes) shape = with(shape, axis, x.extent(axis) + before + after);
  return copied(x.type, shape, [&](Index i) -> Number {
    for (const Extent axis : axes) {
      Extent& at = i[from_start(axis, x.rank())];
      const Extent last = x.extent(axis) - 1;
      at -= before;
      if (at >= 0 && at <= last) continue;
      if (mode == constant) return call.options.real("value");
      // The circle is what is left after cutting.
      const Extent circle = last + 1 + std::min<Extent>(before, 0) + std::min<Extent>(after, 0);
      if (at < 0)
        at = mode == reflect ? -at : mode == circular ? at + circle : 0;
      else
        at = mode == reflect ? 2 * last - at : mode == circular ? at - circle : last;
    }
    return x[i];
  });
}

bool complete_triangle(Draw& draw, Call& call) {
  call.options.set("diagonal", draw.between(-3, 3));
  return true;
}

Array triangle(const Call& call) {
  const Extent diagonal = call.options.integer("diagonal"), sign = call.op == "triu" ? 1 : -1;
  return copied(call.x().type, call.x().shape, [&](const Index& i) {
    return sign * (i.back() - i[i.size() - 2] - diagonal) >= 0 ? call.x()[i] : 0;
  });
}

bool complete_take(Draw& draw, Call& call) {
  const Extent length = draw_axis(draw, call);
  Shape shape(std::min(draw.between(0, 2), 13 - call.x().rank()));
  for (Extent& extent : shape) extent = draw.extent(shape.size() == 1 ? 2 * length : 3);
  if (length == 0 && size_of(shape) > 0) return false;
  call.add(draw.indices(shape, length));
  return true;
}

Array take(const Call& call) {
  const Array& indices = call.inputs[1];
  const Extent axis = call.axis();
  return moved(call, spliced(call.x().shape, axis, 1, indices.shape), [&](const Index& i) {
    return spliced(i, axis, indices.rank(),
                   {indices[part(i, axis, axis + indices.rank())].integer()});
  });
}

/// Adds indices that are no larger than the input outside the axis, and for a scatter its source.
bool complete_indexed(Draw& draw, Call& call) {
  const Extent length = draw_axis(draw, call);
  Shape shape = call.x().shape;
  for (Extent& extent : shape)
    if (extent > 1 && draw.chance(0.3)) extent = draw.between(1, extent);
  shape[call.axis()] = length == 0 ? 0 : draw.extent(2 * length);
  call.add(draw.indices(shape, length));
  if (call.op == "gather") return true;
  shape[0] += draw.between(0, 1);
  call.add(draw.array(call.x().type, shape));
  return true;
}

Array gather(const Call& call) {
  const Extent axis = call.axis();
  return moved(call, call.inputs[1].shape,
               [&](const Index& i) { return with(i, axis, call.inputs[1][i].integer()); });
}

Array scatter(const Call& call) {
  Array out = reshaped(call.x(), call.x().shape);
  const Extent axis = call.axis();
  const bool adds = call.op == "scatter_add", sums = adds && is_floating(out.type);
  std::vector<Sum> totals(sums ? out.values.size() : 0);
  for_each_index(call.inputs[1].shape, [&](const Index& i) {
    const Extent at = out.offset(with(i, axis, call.inputs[1][i].integer()));
    const Number source = call.inputs[2][i];
    if (sums)
      totals[at].add(source);
    else
      out.values[at] = adds ? wrapped(out.type, bits_of(out.values[at]) + bits_of(source)) : source;
  });
  for (std::size_t at = 0; at < totals.size(); ++at) {
    totals[at].repeat(call.repeats).add(out.values[at]);
    out.values[at] = stored(out.type, totals[at].total());
  }
  return out;
}

bool complete_update(Draw& draw, Call& call) {
  const Extent length = draw_axis(draw, call), count = draw.between(0, length);
  call.add(draw.array(call.x().type, with(call.x().shape, call.axis(), count)));
  call.add({Type::s64,
            {},
            {Real(draw.between(0, length - count))},
            draw.pick({Array::Form::tensor, Array::Form::number})});
  return true;
}

Array update_slice(const Call& call) {
  const Array& update = call.inputs[1];
  const Extent axis = call.axis(), start = call.inputs[2].values[0].integer();
  return copied(call.x().type, call.x().shape, [&](const Index& i) {
    const Extent at = i[axis] - start;
    return at >= 0 && at < update.shape[axis] ? update[with(i, axis, at)] : call.x()[i];
  });
}
}  // namespace

void add_shaping(std::vector<Op>& ops) {
  using enum Kind;
  const Op family[] = {
      {"reshape", any, 0, 12, complete_reshape, reshape},
      {"flatten", any, 1, 12, complete_flatten, flatten},
      {"transpose", any, 0, 12,
       [](Draw& draw, Call& call) {
         return call.options.set("axes", draw.order(call.x().rank())), true;
       },
       [](const Call& call) { return permuted(call, call.options.list("axes")); }},
      {"swap_axes", any, 1, 12, complete_swap, swap_axes},
      {"squeeze", any, 1, 12, [](Draw& draw, Call& call) { return draw_axis(draw, call) == 1; },
       [](const Call& call) {
         return reshaped(call.x(), spliced(call.x().shape, call.axis(), 1, {}));
       }},
      {"unsqueeze", any, 0, 11,
       [](Draw& draw, Call& call) {
         return call.options.set("axis", draw.axis(call.x().rank() + 1)), true;
       },
       [](const Call& call) {
         return reshaped(call.x(), spliced(call.x().shape, new_axis(call), 0, {1}));
       }},
      {"broadcast_to", any, 0, 12, complete_broadcast,
       [](const Call& call) { return moved(call, call.options.list("shape"), std::identity{}); }},
      {"slice", any, 1, 12, complete_slice, slice},
      {"select", any, 1, 12, complete_select, select},
      {"split", any, 1, 12, complete_split, split},
      {"chunk", any, 1, 12, complete_chunk, chunk},
      {"concat", any, 1, 12, complete_join, concat},
      {"stack", any, 0, 11, complete_join, stack},
      {"tile", any, 0, 12, complete_tile, tile},
      {"flip", any, 1, 12,
       [](Draw& draw, Call& call) {
         return call.options.set("axes", draw.axes(call.x().rank())), true;
       },
       flip},
      {"pad", any, 1, 12, complete_pad, pad},
      {"tril", any, 2, 12, complete_triangle, triangle},
      {"triu", any, 2, 12, complete_triangle, triangle},
      {"take", any, 1, 12, complete_take, take},
      {"gather", any, 1, 12, complete_indexed, gather},
      {"scatter", any, 1, 12, complete_indexed, scatter},
      {"scatter_add", numeric, 1, 12, complete_indexed, scatter},
      {"update_slice", any, 1, 12, complete_update, update_slice}};
  for (const Op& op : family) ops.emplace_back(op).special = Special::every_input;
}
}  // namespace reference
