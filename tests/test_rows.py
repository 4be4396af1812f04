import numpy as np
import pytest
import torch
import transformers as hf
from circuit_audit import Tracer, cosine, load_model
from circuit_audit.tracing import tracer as tracer_module
from tiny import ARCHITECTURES


def test_rows_equal_autograd_through_a_frozen_llama(tiny_folder):
    """The oracle is Hugging Face's own network, with patterns and norm scales detached."""
    tracer = Tracer(tiny_folder("llama"), device="cpu")
    [[row]] = tracer.rows(["the cat sat"], [["x"]])
    network = hf.AutoModelForCausalLM.from_pretrained(tiny_folder("llama"))
    neurons = []

    def as_leaf(_, inputs):
        neurons.append(inputs[0].detach().requires_grad_())
        return neurons[-1]

    def frozen_norm(norm, inputs, _):
        scale = torch.rsqrt(inputs[0].square().mean(-1, keepdim=True) + norm.variance_epsilon)
        return inputs[0] * scale.detach() * norm.weight

    for name, module in network.named_modules():
        if name.endswith(("q_proj", "k_proj")):
            module.register_forward_hook(lambda _, __, output: output.detach())
        elif name.endswith("norm"):
            module.register_forward_hook(frozen_norm)
        elif name.endswith("down_proj"):
            module.register_forward_pre_hook(as_leaf)
    logits = network(torch.tensor([tracer.encode("the cat sat")])).logits[0, -1]
    (logits[row.token_id] - logits.mean()).backward()
    expected = torch.cat([h * h.grad for h in neurons]).detach()
    assert len(row.sites) == expected[:, 1:].numel()
    np.testing.assert_allclose(row.weights, expected.numpy()[tuple(row.sites.T)], atol=1e-5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_loaded_model_equals_hugging_faces(tiny_folder, architecture):
    model = load_model(tiny_folder(architecture), device="cpu")
    stock = hf.AutoModelForCausalLM.from_pretrained(model.name, attn_implementation="eager")
    ids = torch.tensor([model.encode("longer than the window")])
    torch.testing.assert_close(model.network(ids).logits, stock(ids).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("dictionary", ["neurons", "per-layer", "cross-layer"])
def test_batched_equals_single_whatever_the_lengths(tiny_folder, architecture, dictionary):
    from random_dictionaries import random_transcoders

    model = load_model(tiny_folder(architecture), device="cpu")
    if dictionary != "neurons":
        dictionary = random_transcoders(model, dictionary, skip=True)
    tracer, draw = Tracer(model, dictionary), np.random.default_rng(0)
    prompts = ["abcdefghijklmnopq"[: draw.integers(1, 17)] for _ in range(9)]
    targets = [list("xyz"[: draw.integers(1, 4)]) for _ in prompts]
    for prompt, listed, rows in zip(prompts, targets, tracer.rows(prompts, targets), strict=True):
        for row, alone in zip(rows, tracer.rows([prompt], [listed])[0], strict=True):
            assert (row.prompt, row.target) == (prompt, alone.target)
            np.testing.assert_array_equal(row.sites, alone.sites)
            np.testing.assert_allclose(row.weights, alone.weights, atol=1e-4)


def test_batches_do_not_grow_with_the_number_of_prompts(tiny_folder, monkeypatch):
    sizes, record = [], tracer_module.record
    monkeypatch.setattr(tracer_module, "record", lambda m, p: sizes.append(len(p)) or record(m, p))
    Tracer(tiny_folder("llama")).rows(["0123456789"] * 200, [["x"]] * 200)
    assert sum(sizes) == 200
    assert max(sizes) * 11 <= tracer_module.BATCH_TOKENS


def test_a_cap_keeps_the_largest_direct_effects(tiny_folder):
    tracer = Tracer(tiny_folder("llama"))
    [[whole]], [[capped]] = (tracer.rows(["a cat"], [["x"]], cap) for cap in (None, 10))
    assert sorted(abs(capped.weights)) == sorted(abs(whole.weights))[-10:]


def test_a_long_target_is_shown_by_its_first_token(tiny_folder):
    [[yes, yak]] = Tracer(tiny_folder("llama")).rows(["a cat"], [["yes", "yak"]])
    assert yes.label == "yes [y…]"
    with pytest.raises(ValueError, match="share their first token"):
        cosine(yes, yak)


def test_another_architecture_is_refused_before_its_weights_load(tmp_path):
    hf.GPTNeoXConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="'gpt_neox', which is not supported. Supported: llama"):
        Tracer(tmp_path)


@pytest.mark.parametrize(
    ("prompts", "targets", "message"),
    [
        ("a cat", [["x"]], "Give lists"),
        (["a cat"], ["x"], "Give lists"),
        (["a", "b"], [["x"]], "one list of targets"),
        ([""], [["x"]], "is empty"),
        (["a"], [[""]], "has no tokens"),
        (["a" * 600], [["x"]], "up to 512"),
    ],
)
def test_bad_requests_name_their_cause(tiny_folder, prompts, targets, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Tracer(tiny_folder("llama")).rows(prompts, targets)


@pytest.mark.real_model
def test_reference_values_and_conservation_on_smollm2():
    tracer = Tracer("HuggingFaceTB/SmolLM2-135M", dictionary="neurons")
    prompts = ["The capital of Australia is", "Australia's seat of government is the city of"]
    targets = [[" Canberra", " Sydney", " Toronto"], [" Canberra"]]
    [[canberra, sydney, toronto], [again]] = tracer.rows(prompts, targets)
    assert cosine(canberra, sydney) == pytest.approx(0.7848, abs=1e-3)
    assert cosine(canberra, toronto) == pytest.approx(0.6301, abs=1e-3)
    for align, expected in {"feature": 0.8717, "from_end": 0.8422, "position": 0.0032}.items():
        assert cosine(canberra, again, align) == pytest.approx(expected, abs=1e-3)
    graph = tracer.graph(prompts[0], 16, [" Canberra"])
    logits = tracer.model.network(graph.input_tokens[None].to(tracer.model.device)).logits[0, -1]
    total = graph.adjacency_matrix[-1].sum() + graph.bias[-1]
    assert float(total) == pytest.approx(float(logits[canberra.token_id] - logits.mean()), abs=1e-4)
