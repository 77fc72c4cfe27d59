"""Saves a tiny random Wav2Vec2ForCTC, and an input with its logits: wav2vec2.py FOLDER"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

folder = Path(sys.argv[1])
torch.manual_seed(0)
# No stride, count or eps is the default, so that a port which ignores one fails.
config = Wav2Vec2Config(
    vocab_size=12,
    hidden_size=16,
    intermediate_size=24,
    num_hidden_layers=2,
    num_attention_heads=2,
    conv_dim=(8, 10, 12),
    conv_kernel=(10, 3, 2),
    conv_stride=(4, 3, 2),
    conv_bias=True,
    num_conv_pos_embeddings=6,
    num_conv_pos_embedding_groups=4,
    layer_norm_eps=1e-2,
    initializer_range=0.3,
)
model = Wav2Vec2ForCTC(config).eval()
with torch.no_grad():
    # Fresh biases are 0, fresh norms scale by 1 and the weight norm cancels, which hides faults.
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or name.endswith(("original0", "weight_g")):
            parameter += 0.3 * torch.randn_like(parameter)
    x = torch.randn(2, 400)
    # Otherwise one letter would win in every frame.
    model.lm_head.bias -= model(x).logits.mean((0, 1))
    y = model(x).logits
model.save_pretrained(folder)
save_file({"x": x, "y": y.contiguous()}, folder / "case.safetensors")
(folder / "vocab.json").write_text(
    json.dumps({c: i for i, c in enumerate(["<pad>", *"|ABCDEFGHIJ"])})
)
