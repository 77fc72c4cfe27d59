// The twin of named.cpp, line for line, with no extent in any type. Each prints its result and
// its plan.
#include <format>
#include <iostream>
#include <vector>
import onednnl;
using namespace onednnl;

namespace {
// Here the twin declares its names. These two lines keep the line numbers alike, for a plan
// shows them.
using Ids = Tensor<s64, 2>;
using Sequence = Tensor<f32, 3>;
using Seen = Tensor<boolean, 4>;
using Table = nn::Embedding<f32>;
using Norm = nn::LayerNorm<f32>;
using Attention = nn::MultiHeadAttention<f32>;
using Square = nn::Linear<f32>;
using Up = nn::Linear<f32>;
using Down = nn::Linear<f32>;

/// It attends twice: by the layer, and spelled out.
struct Block {
  Attention attend;
  Square q, k, v, out;
  Up up;
  Down down;
  Norm norm;

  Sequence operator()(Sequence x, const Seen& seen) const {
    x = norm(x + attend(x, {.mask = seen}));
    const auto heads = [&](const Square& layer) { return split_heads(layer(x), 4); };
    const auto scores = matmul(heads(q), swap_axes<2, 3>(heads(k))) / 4;
    x = norm(x + out(merge_heads(matmul(softmax<-1>(where(seen, scores, -1e9)), heads(v)))));
    return norm(x + down(gelu(up(x))));
  }
};

struct Encoder {
  Table words, positions;
  std::vector<Block> blocks;

  auto operator()(const Ids& ids) const {
    Sequence x = words(ids) + positions(arange<s64>(ids.shape()[1]));
    for (const Block& block : blocks) x = block(x, unsqueeze<1>(unsqueeze<1>(ids != 0)));
    return mean<1>(x);
  }
};
}  // namespace

int main() {
  Rng rng{1};
  Encoder model{Table::init(rng, 100, 64), Table::init(rng, 32, 64), {}};
  const auto square = [&] { return Square::init(rng, 64, 64); };
  while (model.blocks.size() < 2)
    model.blocks.push_back({Attention::init(rng, 64, 4), square(), square(), square(), square(),
                            Up::init(rng, 64, 256), Down::init(rng, 256, 64), Norm::init(64)});
  const auto fast = compile(model);
  const auto vectors = fast(Ids::uniform(rng, {3, 20}, 0, 100));
  if (!vectors) return std::cerr << vectors.error().text() << '\n', 1;
  std::cout << std::format("{}\n{}", *vectors, fast.explain());
}
