// Layouts over a whole graph: which copies a plan is spared, and that its results stay the same.
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "support/checks.hpp"

using namespace checks;

namespace {
using Image = Tensor<f32, 4>;
using Matrix = Tensor<f32, 2>;

/// The steps of a plan whose kernel's name starts so.
int count_steps(const std::string& plan, const std::string& kernel) {
  int count = 0;
  for (std::size_t at = 0; (at = plan.find("[native " + kernel, at)) != std::string::npos; ++at)
    ++count;
  return count;
}

struct Moves {
  int copies = 0, concats = 0;
};

/// The compiled model gives what the eager one does, twice, with so many steps that only move data.
template <class Model, class... Args>
void check_plan(const Model& model, Moves expected, const Args&... args) {
  const auto fast = compile(model);
  for (int run = 0; run < 2; ++run) check_near(values(fast(args...)), values(model(args...)), 1e-4);
  const std::string plan = fast.explain();
  INFO(plan);
  CHECK(count_steps(plan, "copy") == expected.copies);
  CHECK(count_steps(plan, "concat") == expected.concats);
}

/// Images come and go as [batch, height, width, channels], so that neither end needs a copy.
Image from_pixels(const Image& x) { return transpose<0, 3, 1, 2>(x); }
Image to_pixels(const Image& x) { return transpose<0, 2, 3, 1>(x); }

/// A convolution that keeps the size of an image, with a ReLU.
struct Layer {
  Layer(Rng& rng, Extent inputs, Extent outputs, Extent size)
      : weight(Image::normal(rng, {outputs, inputs, size, size}) / (inputs * size)),
        bias(Tensor<f32, 1>::normal(rng, {outputs})) {}
  Image operator()(const Image& x) const {
    return relu(conv(x, weight, bias, {.padding = weight.shape()[2] / 2}));
  }
  Image weight;
  Tensor<f32, 1> bias;
};
}  // namespace

TEST_CASE("the branches of an Inception block write into their concat") {
  Rng rng{1};
  // The last widths are those of Winograd's convolution. At all of them our kernels win with AVX2
  // and AVX-512, as they must here: oneDNN's cannot write into a part of a concat.
  for (const auto& [batch, width] : {std::pair<Extent, Extent>{1, 3}, {2, 8}, {1, 32}}) {
    const Layer a{rng, width, width, 1}, b{rng, width, width + 1, 3}, c{rng, width, width - 1, 5},
        d{rng, width, 7, 1}, next{rng, 4 * width + 7, 4, 1};
    const auto block = [&](const Image& pixels) {
      const Image x = from_pixels(pixels);
      const Image pooled = max_pool(x, {.window = 3, .stride = 1, .padding = 1});
      return concat<1>({a(x), b(x), c(x), d(pooled), Image{avg_pool(x, {.window = 1})}});
    };
    const auto x = Image::normal(rng, {batch, 14, 14, width});
    check_plan([&](const Image& y) { return to_pixels(next(block(y))); }, {}, x);
    check_plan([&](const Image& y) { return to_pixels(block(y)); }, {}, x);
    // As after a single convolution, a row-major result takes one copy.
    check_plan(block, {.copies = 1}, x);
  }
}

TEST_CASE("the layers of a DenseNet block write into one array, and read it in place") {
  Rng rng{2};
  const Layer stem{rng, 3, 16, 3};
  std::vector<Layer> layers;
  for (Extent i = 0; i < 4; ++i) layers.emplace_back(rng, 16 + 8 * i, 8, i % 2 == 0 ? 3 : 1);
  const auto nested = [&](const Image& pixels) {
    Image x = stem(from_pixels(pixels));
    for (const Layer& layer : layers) x = concat<1>(x, layer(tanh(x)));
    return to_pixels(x);
  };
  const auto listed = [&](const Image& pixels) {
    std::vector features{stem(from_pixels(pixels))};
    for (const Layer& layer : layers) features.push_back(layer(concat<1>(features)));
    return to_pixels(concat<1>(features));
  };
  const auto x = Image::normal(rng, {2, 6, 7, 3});
  check_plan(nested, {}, x);
  check_plan(listed, {}, x);
}

TEST_CASE("the skip of a U-Net waits in its concat while others read it") {
  Rng rng{3};
  const Layer first{rng, 3, 16, 3}, middle{rng, 16, 16, 3}, up{rng, 16, 8, 1}, last{rng, 24, 2, 3};
  const auto net = [&](const Image& pixels) {
    const Image skip = first(from_pixels(pixels));
    const Image deep = interpolate(middle(max_pool(skip)), 8);
    return to_pixels(last(concat<1>(skip, up(deep + skip))));
  };
  check_plan(net, {}, Image::normal(rng, {2, 8, 8, 3}));
}

TEST_CASE("only the parts that cannot be written in place are copied") {
  Rng rng{4};
  const Layer a{rng, 4, 8, 1}, b{rng, 4, 8, 3};
  const auto x = Image::normal(rng, {2, 9, 9, 4}), fixed = Image::normal(rng, {2, 3, 9, 9});
  const auto check = [&](const auto& parts, Moves expected) {
    check_plan([&](const Image& y) { return to_pixels(concat<1>(parts(from_pixels(y)))); },
               expected, x);
  };
  check([&](const Image& y) { return std::vector{a(y), y, b(y)}; }, {.copies = 1});
  check([&](const Image& y) { return std::vector{a(y), fixed, b(y)}; }, {.copies = 1});
  check([&](const Image& y) { return std::vector{a(y), b(y), a(y)}; }, {.copies = 1});
  check([&](const Image& y) { return std::vector<Image>{slice<1>(a(y), 2, 5), a(y)}; },
        {.copies = 1});
  check([&](const Image& y) { return std::vector{y, y}; }, {.concats = 1});
  // The first part's layout is not that of the others.
  check([&](const Image& y) { return std::vector{fixed, a(y), b(y)}; }, {.copies = 1});
}

TEST_CASE("no kernel overwrites a part of a concat that is still needed") {
  Rng rng{5};
  const auto x = Matrix::normal(rng, {4, 300});
  // Were a's memory its own, the last op on it would work in place.
  const auto model = [](const Matrix& y) {
    const Matrix a = softmax<1>(y), b = softmax<1>(exp(a));
    const Matrix both = concat<0>(a, b);
    const Matrix doubled = cumsum<1>(both * 2);
    return doubled + concat<0>(cumsum<1>(sin(b)), tanh(a));
  };
  check_plan(model, {}, x);
}

TEST_CASE("a concat may be a result or state, and so may its parts") {
  Rng rng{6};
  const auto step = [](Matrix& window, Matrix& total, const Matrix& x) {
    const Matrix row = exp(x);
    total = total + row;
    window = concat<0>(slice<0>(window, 1, 3), row);
    const Matrix other = sin(x);
    return std::pair{Matrix{concat<0>({total, other, Matrix{cos(x)}})}, other};
  };
  const auto fast = compile(step);
  Matrix window = Matrix::normal(rng, {3, 2000}), total = Matrix::zeros({1, 2000});
  Matrix eager_window = window, eager_total = total;
  for (int i = 0; i < 3; ++i) {
    const auto x = Matrix::normal(rng, {1, 2000});
    const auto [all, part] = ok(fast(window, total, x));
    const auto [eager_all, eager_part] = step(eager_window, eager_total, x);
    check_near(values(all), values(eager_all));
    check_near(values(part), values(eager_part));
    check_near(values(window), values(eager_window));
    check_near(values(total), values(eager_total));
  }
  INFO(fast.explain());
  CHECK(count_steps(fast.explain(), "concat") == 0);
}

TEST_CASE("parts are written in place through reshapes") {
  Rng rng{7};
  const Layer a{rng, 4, 6, 1}, b{rng, 4, 6, 3};
  // The heads of a detector: each is flattened, and all are joined.
  const auto heads = [&](const Image& pixels) {
    const Image x = from_pixels(pixels);
    return concat<1>(flatten<1>(to_pixels(a(x))), flatten<1>(to_pixels(b(max_pool(x)))));
  };
  check_plan(heads, {}, Image::normal(rng, {1, 8, 8, 4}));
  check_plan([](const Matrix& x) { return stack<1>({Matrix{exp(x)}, Matrix{sin(x)}}); }, {},
             Matrix::normal(rng, {5, 512}));
}

TEST_CASE("a concat stays one step where its parts are narrow, or many would be copied") {
  Rng rng{8};
  const auto x = Matrix::normal(rng, {500, 4});
  check_plan([](const Matrix& y) { return concat<1>(-slice<1>(y, 2, 4), slice<1>(y, 0, 2)); },
             {.concats = 1}, x);
  const auto reversed = [](const Matrix& y) {
    std::vector<Matrix> rows{exp(y)};
    for (Extent row = 499; row >= 0; --row) rows.emplace_back(slice<0>(y, row, row + 1));
    return concat<0>(rows);
  };
  check_plan(reversed, {.concats = 1}, x);
}

TEST_CASE("kernels that can write any layout take the one that is needed later") {
  Rng rng{9};
  const auto column = Matrix::normal(rng, {64, 1}), row = Matrix::normal(rng, {1, 48});
  // Left to itself, the product would be row-major, and the cumulative sum reads columns.
  check_plan([](const Matrix& a, const Matrix& b) { return transpose<1, 0>(cumsum<0>(a * b)); }, {},
             column, row);

  // Here the concat would follow its first part, and the elementwise op the concat.
  const Layer a{rng, 4, 32, 1}, b{rng, 33, 4, 3};
  const auto model = [&](const Image& pixels, const Image& mask) {
    return to_pixels(b(tanh(concat<1>(mask, a(from_pixels(pixels))))));
  };
  // The one copy is that of the mask into its place.
  check_plan(model, {.copies = 1}, Image::normal(rng, {2, 8, 8, 4}),
             Image::normal(rng, {2, 1, 8, 8}));
}

TEST_CASE("readers that want the same layout share one copy") {
  Rng rng{10};
  const Layer a{rng, 4, 8, 1}, b{rng, 4, 8, 3};
  check_plan([&](const Image& x) { return to_pixels(a(x) * b(x)); }, {.copies = 1},
             Image::normal(rng, {2, 4, 8, 8}));
}

TEST_CASE("a reshape that has to copy writes the layout that its reader wants") {
  Rng rng{11};
  const Layer a{rng, 4, 72, 1}, b{rng, 72, 4, 1}, c{rng, 18, 4, 1}, d{rng, 76, 4, 1};
  const auto x = Image::normal(rng, {2, 6, 10, 4});
  const auto shuffled = [&](const Image& pixels) {
    const auto groups = reshape(a(from_pixels(pixels)), {2, 2, 36, 6, 10});
    return to_pixels(b(flatten<1, 2>(swap_axes<1, 2>(groups))));
  };
  check_plan(shuffled, {.copies = 1}, x);
  const auto enlarged = [&](const Image& pixels) {
    const auto blocks = reshape(a(from_pixels(pixels)), {2, 18, 2, 2, 6, 10});
    return to_pixels(c(reshape(transpose<0, 1, 4, 2, 5, 3>(blocks), {2, 18, 12, 20})));
  };
  check_plan(enlarged, {.copies = 1}, x);

  // The one copy repeats each pixel, straight into the concat.
  const Layer skip{rng, 4, 4, 1};
  const auto joined = [&](const Image& small, const Image& large) {
    const auto once = reshape(a(from_pixels(small)), {2, 72, 6, 1, 10, 1});
    const Image grown = reshape(broadcast_to(once, {2, 72, 6, 2, 10, 2}), {2, 72, 12, 20});
    return to_pixels(d(concat<1>(grown, skip(from_pixels(large)))));
  };
  check_plan(joined, {.copies = 1}, x, Image::normal(rng, {2, 12, 20, 4}));
}

TEST_CASE("a run of reshapes and transposes copies once") {
  Rng rng{12};
  // Patches of 2 by 2, as MobileViT unfolds them.
  const auto unfolded = [](const Image& pixels) {
    const Image patches = swap_axes<1, 2>(reshape(from_pixels(exp(pixels)), {30, 2, 4, 2}));
    return sin(reshape(swap_axes<1, 3>(reshape(patches, {2, 5, 12, 4})), {8, 12, 5}));
  };
  check_plan(unfolded, {.copies = 1}, Image::normal(rng, {2, 6, 8, 5}));
  // Here the extents do not divide, so the run stays as it is.
  const auto twice = [](const Matrix& x) {
    return flatten<0>(swap_axes<0, 1>(reshape(swap_axes<0, 1>(x), {4, 15})));
  };
  check_plan(twice, {.copies = 2}, Matrix::normal(rng, {10, 6}));
}

TEST_CASE("neighbouring slices go into a concat as one part") {
  Rng rng{13};
  const Layer a{rng, 4, 32, 1}, b{rng, 16, 16, 1}, next{rng, 48, 4, 1};
  const auto stage = [&](Extent first, Extent second) {
    return [&, first, second](const Image& pixels) {
      const Image x = a(from_pixels(pixels)), half = slice<1>(x, second, second + 16);
      return to_pixels(next(concat<1>({Image{slice<1>(x, first, first + 16)}, half, b(half)})));
    };
  };
  const auto x = Image::normal(rng, {1, 8, 8, 4});
  check_plan(stage(0, 16), {}, x);
  check_plan(stage(16, 0), {.copies = 2}, x);
}

TEST_CASE("the elementwise ops after a view of a layer run in its kernel") {
  Rng rng{14};
  const auto weight = Matrix::normal(rng, {6, 6});
  const auto factors = Tensor<f32, 3>::normal(rng, {6, 1, 1});
  const auto steps_of = [](const auto& model, const auto& x) {
    check_plan(model, {}, x);
    const auto fast = compile(model);
    (void)values(fast(x));
    return count_steps(fast.explain(), "");
  };
  const auto block = [&](const Image& pixels) {
    return to_pixels(from_pixels(pixels) + factors * from_pixels(linear(pixels, weight)));
  };
  CHECK(steps_of(block, Image::normal(rng, {2, 6, 6, 6})) == 1);
  const Layer a{rng, 4, 6, 1};
  const auto tokens = [&](const Image& pixels) {
    return tanh(swap_axes<1, 2>(flatten<2>(a(from_pixels(pixels)))) * select<0>(weight, 1));
  };
  CHECK(steps_of(tokens, Image::normal(rng, {2, 3, 5, 4})) == 1);
  // This transpose moves no element, and is no reshape for all that.
  const auto shifted = [&](const Image& pixels) {
    return transpose<1, 2, 0, 3>(linear(pixels, weight)) * factors;
  };
  CHECK(steps_of(shifted, Image::normal(rng, {1, 6, 6, 6})) == 1);
  // A row of the view is no row of the product.
  const auto regrouped = [&](const Matrix& x) {
    return reshape(linear(x, weight), {3, 4}) + flatten<0>(slice<0>(factors, 0, 4));
  };
  CHECK(steps_of(regrouped, Matrix::normal(rng, {2, 6})) == 2);
}

TEST_CASE("a group norm that is spelled as an instance norm reads its image in place") {
  Rng rng{15};
  const Layer a{rng, 4, 24, 1}, b{rng, 24, 4, 1};
  const auto weight = Tensor<f32, 1>::normal(rng, {4}), bias = Tensor<f32, 1>::normal(rng, {4});
  const auto model = [&](const Image& pixels) {
    const Image x = a(from_pixels(pixels));
    const auto normal = group_norm(reshape(x, {2, 4, -1}), 4, weight, bias);
    return to_pixels(b(silu(reshape(normal, x.shape()))));
  };
  check_plan(model, {}, Image::normal(rng, {2, 5, 7, 4}));
}
