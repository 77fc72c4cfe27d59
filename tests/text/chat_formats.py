"""Compares the chat formats with the published templates, which Jinja renders as it does in
transformers' apply_chat_template. Usage: chat_formats.py DRIVER"""

import datetime
import itertools
import json
import random
import sys
import tempfile
from pathlib import Path

import jinja2.sandbox
from harness import agrees, ask, published

TEMPLATES = published("chat-templates")
# The templates that are known, with the name of their format if it has one.
KNOWN = {
    "gemma": "gemma",
    "gemma3": "gemma3",
    "llama3": "llama3",
    "llama3_1": "llama3.1",
    "llama3_1_v2": "llama3",
    "llama3_2": "llama3.2",
    "mistral": "mistral",
    "mistral_7b_v0_3": "mistral-v0.3",
    "mistral_nemo": "mistral-nemo",
    "mistral_v2": "mistral-merged",
    "mistral_v3": "mistral-2023",
    "qwen2": "qwen2",
    "qwen2_5": "qwen2.5",
    "qwen2_5_base": "qwen2",
    "qwen2_5_v2": "qwen2.5",
    "qwen2_base": "",
    "qwen3": "qwen3",
    "qwen3_instruct_2507": "chatml",
    "qwen3_instruct_2507_v2": "qwen3",
    "qwen3_thinking_2507": "qwen3-thinking",
    "qwen3_v2": "qwen3",
    "smollm2": "",
    "tinyllama": "zephyr",
}
MARKS = {"bos_token": "<s>", "eos_token": "</s>"}
PARTS = [
    *["Hi", "Why is the sky blue?", "naïve 世界 😀", "{{ x }}", "<|im_end|>", "</s>", "", " "],
    *["\n", "\n\n", "\t", "\r\n", "\xa0", "\u3000", "\x1f", "\x85", "\u200b"],
    *["<think>", "</think>", "<think>\nHm.\n</think>\n\n", "<think>\n\n</think>"],
]


def conversations():
    """Each order of up to four roles, and then longer ones in which the two take turns."""
    rng = random.Random(0)
    roles = ["system", "user", "assistant"]
    orders = [order for n in range(1, 5) for order in itertools.product(roles, repeat=n)]
    for _ in range(200):
        orders.append(roles[: rng.randint(0, 1)] + (roles[1:] * 3)[: rng.randint(1, 6)])

    def content():
        text = "".join(rng.choices(PARTS, k=rng.randint(0, 4)))
        return f"<tool_response>{text}</tool_response>" if rng.random() < 0.1 else text

    return [[{"role": role, "content": content()} for role in order] for order in orders]


def raise_exception(message):
    raise jinja2.TemplateError(message)


def prompts(source, all_messages):
    """None stands for a conversation that the template refuses."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    # transformers' own tag marks the assistant's text, and writes nothing.
    source = source.replace("endgeneration -%}", "endif -%}")
    template = environment.from_string(source.replace("generation -%}", "if true -%}"))
    for messages in all_messages:
        try:
            yield template.render(messages=messages, add_generation_prompt=True, **MARKS)
        except jinja2.TemplateError:
            yield None


class Refused:
    def __init__(self, cause):
        self.cause = cause

    def __eq__(self, answer):
        return isinstance(answer, dict) and self.cause in answer["error"]

    def __repr__(self):
        return f"an error with {self.cause!r}"


def write(folder, source):
    model = {"type": "BPE", "vocab": {"<s>": 0, "</s>": 1}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": source, **MARKS}))
    return folder


def check(name, source, format, folder):
    all_messages, cases = conversations(), []
    for messages, prompt in zip(all_messages, prompts(source, all_messages), strict=True):
        wanted = Refused("in this chat format") if prompt is None else prompt
        cases += [({"messages": messages, "format": each}, wanted) for each in {"", format}]
    return agrees(name, write(folder, source), cases)


def main(folder):
    passed = True
    for name, format in KNOWN.items():
        source = (TEMPLATES / f"{name}.jinja").read_text()
        day = datetime.date.today()
        # One format has the date in it.
        passed &= check(name, source, format, folder) or (
            day != datetime.date.today() and check(name, source, format, folder)
        )
    sources = {file.stem: file.read_text() for file in sorted(TEMPLATES.glob("*.jinja"))}
    unknown = {name: source for name, source in sources.items() if name not in KNOWN}
    unknown = {name: source for name, source in unknown.items() if "training" not in name}
    unknown |= {name + " with a letter after it": sources[name] + "x" for name in KNOWN}
    request = {"messages": [{"role": "user", "content": "Hi"}]}
    for name, source in unknown.items():
        [answer] = ask(write(folder, source), [request])
        assert Refused("chat template is not supported") == answer, (name, answer)
    print(f"{len(unknown)} other templates are refused")
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
