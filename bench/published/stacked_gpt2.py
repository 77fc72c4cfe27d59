"""GPT-2 in the form whose attention ONNX Runtime's optimiser recognises.

It does not recognise what transformers 5 exports. Here the causal mask is a slice of a constant,
and a layer's keys and values are one tensor.
"""

import torch
from torch import Tensor, nn


class StackedGpt2(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.body, self.head, self.heads = model.transformer, model.lm_head, model.config.n_head
        self.width, positions = model.config.n_embd, model.config.n_positions
        self.causal = torch.ones(1, 1, positions, positions, dtype=torch.uint8).tril()

    def attend(self, layer: nn.Module, x: Tensor, mask: Tensor, past: Tensor) -> tuple[Tensor, ...]:
        size = self.width // self.heads
        queries, keys, values = (
            part.view(*part.shape[:-1], self.heads, size).permute(0, 2, 1, 3)
            for part in layer.c_attn(x).split(self.width, 2)
        )
        keys, values = torch.cat([past[0], keys], -2), torch.cat([past[1], values], -2)
        scores = queries @ keys.transpose(-1, -2) / size**0.5
        new, total = queries.size(-2), keys.size(-2)
        seen = self.causal[:, :, total - new : total, :total].bool()
        scores = torch.where(seen, scores, torch.tensor(-1e4)) + mask
        mixed = (scores.softmax(-1) @ values).permute(0, 2, 1, 3).contiguous()
        present = torch.cat([keys.unsqueeze(0), values.unsqueeze(0)])
        return layer.c_proj(mixed.view(*mixed.shape[:-2], self.width)), present

    def forward(
        self, ids: Tensor, mask: Tensor, positions: Tensor, *pasts: Tensor
    ) -> tuple[Tensor, ...]:
        x = self.body.wte(ids) + self.body.wpe(positions)
        mask = (1.0 - mask.view(ids.shape[0], -1)[:, None, None, :].float()) * -1e4
        presents = []
        for block, past in zip(self.body.h, pasts, strict=True):
            attended, present = self.attend(block.attn, block.ln_1(x), mask, past)
            x = attended + x
            x = x + block.mlp(block.ln_2(x))
            presents.append(present)
        return self.head(self.body.ln_f(x)), *presents
