"""Writes what transformers computes to tests/data/transformers.safetensors.

Usage: transformers_outputs.py MODELS_FOLDER
"""

import sys
from pathlib import Path

import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[2]
MODELS = Path(sys.argv[1])
SENTENCES = [
    "A cat sits on the mat.",
    "Hi",
    "The kitten rests on a rug, while the rain falls on Zürich.",
]
PROMPT = "The history of the bicycle began when"
torch.set_grad_enabled(False)
torch.manual_seed(0)
out = {}


def tokens(folder, text):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    return torch.tensor([tokenizer.encode(text)])


folder = MODELS / "sentence-transformers/all-MiniLM-L6-v2"
bert = transformers.AutoModel.from_pretrained(folder).eval()
for i, sentence in enumerate(SENTENCES):
    out[f"sentences.{i}"] = tokens(folder, sentence)[0]
states = [
    bert(out[f"sentences.{i}"][None]).last_hidden_state.mean(1) for i in range(len(SENTENCES))
]
out["embeddings"] = torch.nn.functional.normalize(torch.cat(states))

folder = MODELS / "google/vit-base-patch16-224"
processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
photo = processor(Image.open(ROOT / "examples/data/chelsea.png"), return_tensors="pt")
out["vit"] = transformers.ViTForImageClassification.from_pretrained(folder).eval()(**photo).logits

for key, name in (
    ("gpt2", "openai-community/gpt2"),
    ("llama", "HuggingFaceTB/SmolLM2-135M-Instruct"),
):
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS / name, dtype=torch.float32)
    prompt = tokens(MODELS / name, PROMPT)
    text = model.generate(
        prompt, max_new_tokens=64, do_sample=False, eos_token_id=-1, pad_token_id=0
    )
    out[f"{key}.prompt"], out[f"{key}.greedy"] = prompt[0], text[0, prompt.shape[1] :]

# PyTorch's own attention layer, and the rotary frequencies of Llama 3.
layer = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval()
for key, value in layer.state_dict().items():
    out[f"attention.layer.{key}"] = value.normal_(0, 0.5)
x, memory = torch.randn(2, 5, 8), torch.randn(2, 7, 8)
out |= {
    "attention.x": x,
    "attention.memory": memory,
    "attention.cross": layer(x, memory, memory)[0],
}
out["attention.causal"] = layer(x, x, x, attn_mask=torch.ones(5, 5).triu(1).bool())[0]

save_file({k: v.contiguous() for k, v in out.items()}, ROOT / "tests/data/transformers.safetensors")
