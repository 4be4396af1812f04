"""Whole graphs beside circuit-tracer: the same weights, dictionary, prompt and dtype."""

import statistics
import tempfile
from collections.abc import Callable

import torch
import transformers as hf
from circuit_audit import Tracer, load_model
from circuit_audit.page.graph_view import graph_view
from circuit_audit.tracing import upstream
from circuit_audit.tracing.pruning import prune
from circuit_audit.tracing.reference import Reference
from timing import MODEL, TEXT, in_fresh_process, line, timed, timed_with_memory

CAP, LENGTHS = 4096, (6, 12, 32)
BATCH_SIZES = (8, 16, 32, 64, 128, 256, 512)
MOST_UNCAPPED = 12_000  # features; circuit-tracer holds three dense matrices of this size squared


def ours(dictionary: str, length: int, cap: int | None) -> dict[str, float]:
    tracer = Tracer(MODEL, dictionary)
    ids = tracer.model.encode(TEXT)[:length]
    tracer.graph(ids[:3], 8)
    seconds, memory, graph = timed_with_memory(lambda: tracer.graph(ids, cap))
    pruning, circuit = timed(lambda: prune(graph))
    drawing, _ = timed(lambda: graph_view(circuit, {}).to_json())
    rows, _ = timed(lambda: tracer.rows([ids], [graph.targets[:2]]), repeats=3)
    return {"graph": seconds, "memory": memory, "prune": pruning, "draw": drawing, "rows": rows}


def reference_for(dictionary: str) -> tuple[Reference, list[int]]:
    tracer = Tracer(MODEL, dictionary)
    reference, ids = Reference(tracer.model, tracer.dictionary.module), tracer.model.encode(TEXT)
    reference.graph(ids[:3], 8, 8)
    return reference, ids


def best_batch(run: Callable[[int, int], object], start: int) -> int:
    """Walk to the batch size at which one more batch of features costs least per feature."""
    costs: dict[int, float] = {}

    def cost(size: int) -> float:
        if size not in costs:
            extra = max(1, 64 // size)
            few, many = (timed(lambda n=n: run(n * size, size))[0] for n in (1, 1 + extra))
            costs[size] = (many - few) / (extra * size)
        return costs[size]

    while True:
        place = BATCH_SIZES.index(start)
        best = min(BATCH_SIZES[max(0, place - 1) : place + 2], key=cost)
        if best == start:
            return best
        start = best


def probe(dictionary: str, length: int) -> int:
    reference, ids = reference_for(dictionary)
    return best_batch(lambda cap, size: reference.graph(ids[:length], cap, size), 32)


def theirs(dictionary: str, length: int, cap: int | None, batch: int) -> tuple[float, float]:
    reference, ids = reference_for(dictionary)
    return timed_with_memory(lambda: reference.graph(ids[:length], cap, batch))[:2]


def graphs() -> None:
    head = ["dictionary", "tokens", "cap", "circuit-tracer s (batch)", "ours s", "ratio"]
    line(*head, "GB, theirs", "GB, ours", "prune s", "draw s", "rows alone, ratio", header=True)
    ratios, row_ratios = [], []
    for dictionary in ("per-layer", "cross-layer"):
        tracer = Tracer(MODEL, dictionary)
        for length in LENGTHS:
            active = len(tracer.rows([tracer.model.encode(TEXT)[:length]], [["a"]])[0][0].sites)
            batch = in_fresh_process(probe, dictionary, length)
            for cap in [CAP] * (active > CAP) + [None] * (active <= MOST_UNCAPPED):
                mine = in_fresh_process(ours, dictionary, length, cap)
                seconds, memory = in_fresh_process(theirs, dictionary, length, cap, batch)
                ratios.append(seconds / mine["graph"])
                row_ratios.append(seconds / mine["rows"])
                case = [dictionary, length, cap or f"none ({active:,})", f"{seconds:.1f} ({batch})"]
                case += [mine["graph"], ratios[-1], memory, mine["memory"]]
                line(*case, mine["prune"], mine["draw"], row_ratios[-1])
    for name, values in (("Graphs", ratios), ("Rows", row_ratios)):
        mean = statistics.geometric_mean(values)
        print(f"\n{name}: geometric mean {mean:.1f} times, lowest {min(values):.1f} times.")


def gemma_shaped(layers: int = 26, width: int = 2304, size: int = 16_384) -> None:
    """Gemma 2 2B's shape with random weights, and about 60 active features per layer and token."""
    if not torch.cuda.is_available() and width == 2304:
        print("\nThe Gemma-shaped case needs a GPU, and was not run.")
        return
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width}
        tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
        tokenizer.save_pretrained(folder)
        hf.Gemma2Config(**sizes).save_pretrained(folder)
        model = load_model(folder, dtype="bfloat16", random_seed=0)
    options = {"device": model.device, "dtype": model.dtype}
    threshold = torch.special.ndtri(torch.tensor(1 - 60 / size)).expand(size).clone()
    transcoders = {
        n: upstream.SingleLayerTranscoder(width, size, upstream.JumpReLU(threshold), n, **options)
        for n in range(layers)
    }
    for transcoder in transcoders.values():
        for weight in (transcoder.W_enc, transcoder.W_dec):
            torch.nn.init.normal_(weight, std=width**-0.5)
    module = upstream.TranscoderSet(transcoders, "ln2.hook_normalized", "hook_mlp_out", "random")
    tracer, reference = Tracer(model, module), Reference(model, module)
    line("Gemma-shaped, tokens", "circuit-tracer s (batch)", "ours s", "ratio", header=True)
    for length in LENGTHS:
        ids = model.encode(TEXT)[:length]
        batch = best_batch(lambda cap, size, ids=ids: reference.graph(ids, cap, size), 128)
        mine, _ = timed(lambda ids=ids: tracer.graph(ids, CAP), repeats=2)
        seconds, _ = timed(lambda ids=ids, batch=batch: reference.graph(ids, CAP, batch), repeats=2)
        line(length, f"{seconds:.1f} ({batch})", mine, seconds / mine)
