// A transformer with named axes. unnamed.cpp is its twin, line for line. Each prints its result
// and its plan.
#include <format>
#include <iostream>
#include <vector>
import onednnl;
using namespace onednnl;

namespace {
constexpr Extent batch = named("batch"), token = named("token"), width = named("width");
constexpr Extent hidden = named("hidden"), head = named("head"), depth = named("depth");
using Ids = Tensor<s64, 2, batch, token>;
using Sequence = Tensor<f32, 3, batch, token, width>;
using Seen = Tensor<boolean, 4, batch, 1, 1, token>;
using Table = nn::Embedding<f32, dyn, width>;
using Norm = nn::LayerNorm<f32, width>;
using Attention = nn::MultiHeadAttention<f32, width>;
using Square = nn::Linear<f32, width, width>;
using Up = nn::Linear<f32, width, hidden>;
using Down = nn::Linear<f32, hidden, width>;

/// It attends twice: by the layer, and spelled out.
struct Block {
  Attention attend;
  Square q, k, v, out;
  Up up;
  Down down;
  Norm norm;

  Sequence operator()(Sequence x, const Seen& seen) const {
    x = norm(x + attend(x, {.mask = seen}));
    const auto heads = [&](const Square& layer) { return split_heads<head, depth>(layer(x), 4); };
    const auto scores = matmul(heads(q), swap_axes<token, depth>(heads(k))) / 4;
    x = norm(x + out(merge_heads(matmul(softmax<-1>(where(seen, scores, -1e9)), heads(v)))));
    return norm(x + down(gelu(up(x))));
  }
};

struct Encoder {
  Table words, positions;
  std::vector<Block> blocks;

  auto operator()(const Ids& ids) const {
    Sequence x = words(ids) + positions(as<token>(arange<s64>(extent_of<token>(ids))));
    for (const Block& block : blocks) x = block(x, unsqueeze<1>(unsqueeze<1>(ids != 0)));
    return mean<token>(x);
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
