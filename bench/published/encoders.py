"""Models that read a text whole."""

from collections.abc import Iterator
from pathlib import Path

import transformers

from published import rewritten, samples
from published.case import Calls, Case, Tensors
from published.exported import pretrained
from published.fetched import hub

MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = {0: "batch", 1: "length"}
MASKED = ("input_ids", "attention_mask")
TYPED = (*MASKED, "token_type_ids")
# Queries, a passage, and padded batches.
TEXTS = [
    samples.SENTENCES[:1],
    samples.SENTENCES[1:2],
    samples.SENTENCES[3:4],
    [samples.paragraph(1, 6)],
    samples.SENTENCES[4:7],
    samples.SENTENCES,
]


def texts(repository: str, inputs: tuple[str, ...], query: str | None = None) -> Calls:
    """With a query, each text is paired with it."""

    def calls(_: Path) -> Iterator[Tensors]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        for batch in TEXTS:
            columns = [[query] * len(batch), batch] if query else [batch]
            encoded = tokenizer(
                *columns, padding=True, return_token_type_ids=True, return_tensors="np"
            )
            yield {name: encoded[name] for name in inputs}

    return calls


def encoder(
    name: str,
    kind: str,
    repository: str,
    head: str,
    inputs: tuple[str, ...],
    query: str | None = None,
    dynamo: bool = False,
) -> Case:
    output = "logits" if head.endswith("Classification") else "last_hidden_state"
    outputs = {output: {0: "batch"} if "Sequence" in head else TOKENS}
    calls, ports = texts(repository, inputs, query), dict.fromkeys(inputs, TOKENS)
    return pretrained(name, kind, repository, head, calls, ports, outputs, dynamo)


PLAIN = Case("minilm", "text embedding", hub(MINILM, "onnx/model.onnx"), texts(MINILM, TYPED))
FUSED = rewritten.fused(PLAIN, "bert", 12, 384)
NER = encoder(
    "bert-ner", "token labels", "dslim/bert-base-NER", "AutoModelForTokenClassification", TYPED
)
CASES = [
    PLAIN,
    Case("minilm-int8", PLAIN.kind, hub(MINILM, "onnx/model_quantized.onnx"), PLAIN.calls, PLAIN),
    rewritten.halved(PLAIN),
    rewritten.four_bit(PLAIN),
    rewritten.extended(PLAIN),
    FUSED,
    rewritten.dynamic_int8(FUSED),
    encoder(
        "mpnet", "text embedding", "sentence-transformers/all-mpnet-base-v2", "AutoModel", MASKED
    ),
    encoder(
        "reranker",
        "reranking",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "AutoModelForSequenceClassification",
        TYPED,
        query="Why does bread rise?",
    ),
    NER,
    rewritten.fused(NER, "bert", 12, 768),
    encoder(
        "distilbert-sentiment",
        "text classification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        MASKED,
        dynamo=True,
    ),
    encoder("t5-encoder", "translation", "google-t5/t5-small", "T5EncoderModel", MASKED),
]
