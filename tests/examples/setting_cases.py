"""Tiny models with one setting changed: those that the examples follow, and those they refuse."""

import wave
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tiny_models import WIDTH, bert, dense, gpt2, llama, modules, roberta, vit, wav2vec2

PHOTO = Path(__file__).resolve().parents[2] / "examples/data/chelsea.png"
TEXTS = ["The Cat sat on the mat", "Café <pad> au lait"]
PROMPT = "the cat and the hat"
MESSAGES = ["\nhello there", "and then?"]
NEW_TOKENS = 24

CONFIG, GENERATION = "config.json", "generation_config.json"
TOKENIZER, PREPROCESSOR = "tokenizer_config.json", "preprocessor_config.json"
POOLING, SENTENCE = "1_Pooling/config.json", "sentence_bert_config.json"
USAGE = "config_sentence_transformers.json"


@dataclass
class Case:
    task: str
    model: dict
    options: dict = field(default_factory=dict)


def changed(model, file=CONFIG, **settings):
    return model | {file: model.get(file, {}) | settings}


def embed(file=CONFIG, model=None, **settings):
    return Case("embed", changed(model or bert(), file, **settings))


def generate(file=CONFIG, model=None, **settings):
    return Case("generate", changed(model or llama(), file, **settings))


def classify(file=CONFIG, model=None, **settings):
    return Case("classify", changed(model or vit(), file, **settings))


def transcribe(file=CONFIG, model=None, **settings):
    return Case("transcribe", changed(model or wav2vec2(), file, **settings))


def chat(template):
    return Case("chat", changed(llama(), TOKENIZER, chat_template=template))


def chatml(system=None):
    opening = "{% if loop.first and messages[0]['role'] != 'system' %}{{ SYSTEM }}{% endif %}"
    return (
        "{% for message in messages %}"
        + (opening.replace("SYSTEM", system) if system else "")
        + "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\\n'}}"
        "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
    )


def write_recording(case, path):
    """Quiet chirps at the model's own rate."""
    time = np.arange(1920) / 16000
    samples = np.round(900 * (np.sin(2e5 * time**2) * np.cos(90 * time) ** 9)).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, case.options.get("rate", 16000), 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return samples / 32768


def with_modules(*names):
    return bert() | {"modules.json": modules("Pooling", *names)}


PROMPTED = changed(bert(), USAGE, prompts={"query": "ask: ", "passage": "tell: "})
DEFAULT_PROMPT = changed(PROMPTED, USAGE, default_prompt_name="query")
SHORT = changed(bert(), SENTENCE, max_seq_length=8)
IDENTITY = "torch.nn.modules.linear.Identity"
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32}
NESTED = {
    "image_processor": {"image_processor_type": "ViTImageProcessor", "size": 8, "image_std": 2}
}
ACTIVATIONS = "gelu_new quick_gelu relu relu2 leaky_relu swish mish hardswish sigmoid linear"
STOPS = list(range(2, 30))
SLOW = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 8000}
SPACED = chatml().replace("%}{", "%}\n  {").replace("{{", "{{-").replace("}}", "-}}\n") + "\n"

FOLLOWED = {
    "bert": embed(),
    **{
        f"pooling_mode {mode}": embed(POOLING, pooling_mode=mode)
        for mode in ("cls", "max", "weightedmean", "lasttoken", ["mean_sqrt_len_tokens", "cls"])
    },
    "older pooling keys": embed(
        POOLING, pooling_mode_mean_tokens=True, pooling_mode_max_tokens=True
    ),
    "both pooling keys": embed(POOLING, pooling_mode="max", pooling_mode_cls_token=True),
    "Dense": Case("embed", with_modules("Dense") | dense("2_Dense", 6, WIDTH)),
    "Normalize, then a residual Dense": Case(
        "embed",
        with_modules("Normalize", "Dense")
        | dense("3_Dense", 6, WIDTH, True, activation_function=IDENTITY),
    ),
    "max_seq_length": Case("embed", SHORT, {"notice": "cut to the model's limit of 8"}),
    "model_max_length": embed(TOKENIZER, model_max_length=9),
    "truncation_side": embed(TOKENIZER, SHORT, truncation_side="left"),
    "default_prompt_name": Case("embed", DEFAULT_PROMPT),
    "a chosen prompt": Case("embed", DEFAULT_PROMPT, {"prompt_name": "passage"}),
    "include_prompt": embed(
        POOLING, DEFAULT_PROMPT, include_prompt=False, pooling_mode=["mean", "cls"]
    ),
    "truncate_dim": embed(USAGE, truncate_dim=4),
    **{
        f"similarity_fn_name {name}": Case(
            "similarities", changed(bert(), USAGE, similarity_fn_name=name)
        )
        for name in ("cosine", "dot", "euclidean", "manhattan")
    },
    "do_lower_case off": embed(TOKENIZER, do_lower_case=False),
    "strip_accents off": embed(TOKENIZER, strip_accents=False),
    "a new special token": embed(TOKENIZER, additional_special_tokens=["<pad>"]),
    "added_tokens_decoder": embed(TOKENIZER, added_tokens_decoder={"110": {"content": "mat"}}),
    "added_tokens.json": embed("added_tokens.json", lait=110),
    "roberta, with its padding token in a text": embed(model=roberta()),
    "add_prefix_space": embed(TOKENIZER, roberta(), add_prefix_space=True),
    "do_lower_case on": embed(SENTENCE, roberta(), do_lower_case=True),
    **{f"hidden_act {name}": embed(hidden_act=name) for name in ACTIVATIONS.split()},
    "llama": generate(),
    "llama with its own head": generate(model=llama(head=True)),
    "llama with biases": generate(model=llama(bias=True), attention_bias=True),
    "llama with relu": generate(hidden_act="relu"),
    "linear rope": generate(rope_scaling={"type": "linear", "factor": 4.0}),
    "dynamic rope": generate(rope_scaling={"type": "dynamic", "factor": 4.0}, rope_theta=50),
    "yarn rope": generate(rope_parameters=YARN),
    "gpt2": generate(model=gpt2()),
    "gpt2 with its own head": generate(model=gpt2(head=True)),
    "gpt2 with tanh": generate(model=gpt2(), activation_function="tanh"),
    "scale_attn_weights": generate(model=gpt2(), scale_attn_weights=False),
    "scale_attn_by_inverse_layer_idx": generate(model=gpt2(), scale_attn_by_inverse_layer_idx=True),
    "repetition_penalty": generate(GENERATION, repetition_penalty=1.8),
    "repetition_penalty in config.json": generate(repetition_penalty=1.1),
    "no_repeat_ngram_size": generate(GENERATION, no_repeat_ngram_size=2),
    "suppress_tokens": generate(GENERATION, suppress_tokens=list(range(3, 60))),
    "begin_suppress_tokens": generate(GENERATION, begin_suppress_tokens=list(range(101))),
    "bad_words_ids": generate(
        GENERATION, bad_words_ids=[[i, j] for i in range(102) for j in range(i)]
    ),
    "several stops": generate(GENERATION, eos_token_id=STOPS),
    "min_new_tokens": generate(GENERATION, eos_token_id=STOPS, min_new_tokens=12),
    "min_length": generate(GENERATION, eos_token_id=STOPS, min_length=26),
    "max_new_tokens": generate(GENERATION, max_new_tokens=5),
    "max_length": generate(GENERATION, max_length=23),
    "num_beams": generate(num_beams=4),
    **{
        f"early_stopping {when}": generate(
            GENERATION,
            num_beams=3,
            eos_token_id=STOPS[:12],
            early_stopping=when,
            length_penalty=2.0,
        )
        for when in (True, False, "never")
    },
    "ChatML": chat(chatml()),
    "ChatML after bos_token": chat("{{ bos_token }}" + chatml()),
    "an apostrophe": chat(chatml('"<|im_start|>system\\nYou\'re {{ kind }}<|im_end|>\n"')),
    "an escaped apostrophe": chat(chatml("'<|im_start|>system\nDon\\'t<|im_end|>\n'")),
    "named templates": chat(
        [{"name": "rag", "template": ""}, {"name": "default", "template": chatml("'Hi'")}]
    ),
    "chat_template.jinja from Windows": Case(
        "chat", chat("unread").model | {"chat_template.jinja": SPACED.replace("\n", "\r\n")}
    ),
    "vit": classify(),
    "vit with silu": classify(hidden_act="silu"),
    "multi-label": classify(problem_type="multi_label_classification"),
    "regression": classify(problem_type="regression"),
    "one label": classify(model=vit(labels=1)),
    "processor_config.json": classify("processor_config.json", **NESTED),
    "wav2vec2": transcribe(),
    "sampling_rate": Case("transcribe", wav2vec2() | {PREPROCESSOR: SLOW}, {"rate": 8000}),
    "a nested feature extractor": Case(
        "transcribe",
        wav2vec2() | {"processor_config.json": {"feature_extractor": SLOW}},
        {"rate": 8000},
    ),
    "do_normalize": transcribe(PREPROCESSOR, do_normalize=False),
    "wav2vec2 with relu": transcribe(hidden_act="relu", feat_extract_activation="relu"),
    "lower-case letters": transcribe(TOKENIZER, do_lower_case=True),
    "replace_word_delimiter_char": transcribe(
        TOKENIZER,
        changed(wav2vec2(), "vocab.json", **{"|": 4, "C": 1}),
        replace_word_delimiter_char="_",
    ),
    "pad_token": transcribe(TOKENIZER, pad_token="A"),
}

# With what the message must hold.
REFUSED = [
    *(
        (make(file, novel=1), f"{file}: these settings are not supported: novel (1)")
        for make, files in {
            embed: [
                CONFIG,
                TOKENIZER,
                "tokenizer.json",
                "special_tokens_map.json",
                POOLING,
                SENTENCE,
                USAGE,
            ],
            generate: [CONFIG, GENERATION, TOKENIZER],
            classify: [CONFIG, PREPROCESSOR, "processor_config.json"],
            transcribe: [CONFIG, PREPROCESSOR, TOKENIZER],
        }.items()
        for file in files
    ),
    (generate(model=gpt2(), novel=1), "novel"),
    (embed(is_decoder=True), "is_decoder is true"),
    (embed(pruned_heads={"0": [1]}), "pruned_heads"),
    (embed(auto_map={"AutoModel": "own.Model"}), "auto_map"),
    (embed(hidden_act="laplace"), 'hidden_act is "laplace"'),
    (embed(hidden_size=8), "hidden_size is 8; expected 16"),
    (embed("adapter_config.json"), "adapters are not supported"),
    (embed(POOLING, pooling_mode="median"), 'pooling_mode is "median"'),
    (embed(USAGE, default_prompt_name="query"), "no prompt is named query"),
    (embed(USAGE, model_type="SparseEncoder"), "SparseEncoder"),
    (embed(SENTENCE, max_seq_length=2), "leaves no room"),
    (embed(TOKENIZER, tokenizer_class="BertJapaneseTokenizer"), "BertJapaneseTokenizer"),
    (embed(TOKENIZER, split_special_tokens=True), "split_special_tokens"),
    (Case("embed", with_modules("LSTM")), "LSTM"),
    (
        Case("embed", with_modules("Dense") | dense("2_Dense", 6, WIDTH, bias=False)),
        "bias is false",
    ),
    (generate(model=llama(bias=True)), "attention_bias"),
    (generate(quantization_config={"bits": 4}), "quantization_config"),
    (generate(sliding_window=4), "sliding_window"),
    (generate(partial_rotary_factor=0.5), "partial_rotary_factor"),
    (generate(rope_scaling={"type": "longrope"}), "longrope"),
    (generate(rope_parameters=YARN | {"mscale": 2}), "rope_parameters/mscale"),
    (generate(GENERATION, typical_p=0.5), "typical_p"),
    (generate(GENERATION, num_beams=2, stop_strings=["a"]), "stop strings"),
    (generate(GENERATION, max_length=3), "max_length"),
    (generate(TOKENIZER, add_bos_token=True), "add_bos_token"),
    (chat(chatml() + "{{ '<think>' }}"), "chat template is not supported"),
    (chat(" " + "{{ bos_token }}" + chatml()), "chat template is not supported"),
    (chat(chatml().replace("['content']", "['content'] | trim")), "chat template is not supported"),
    (chat(chatml("'a' + name")), "chat template is not supported"),
    (chat(chatml("'\\x41'")), "chat template is not supported"),
    (classify(problem_type="ranking"), "ranking"),
    (classify(id2label={"0": "a"}), "id2label has 1 labels"),
    (classify(qkv_bias=False), "qkv_bias"),
    (classify(image_size=[4, 16]), "image_size"),
    (transcribe(conv_bias=False), "conv_bias"),
    (transcribe(PREPROCESSOR, processor_class="Wav2Vec2ProcessorWithLM"), "language model"),
    (transcribe(TOKENIZER, target_lang="deu"), "target_lang"),
]
