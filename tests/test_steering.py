import json
import math

import pandas as pd
import pytest
import torch
import transformers as hf
from circuit_audit import load_model
from circuit_audit.comparison.statistics import estimate
from circuit_audit.steering import jacobian
from circuit_audit.steering.directions import (
    ablate,
    amplify,
    lens_directions,
    output_vectors,
    single_tokens,
)
from circuit_audit.steering.dose import brackets, choose_band
from circuit_audit.steering.jacobian import Sample, fit_lens, pull_back
from circuit_audit.steering.lens import Lens, load_lens, rank
from circuit_audit.steering.protocol import rank_p, read_protocol
from circuit_audit.steering.runs import Answer, chat_ids, generate, residuals, score
from circuit_audit.steering.text_checks import flags, repetition
from tiny import ARCHITECTURES, WIDTH

SAMPLE = Sample([[0, 70, 71, 72, 73, 74, 75], [0, 90, 80, 70, 60, 50, 40]], skip=2)
TEXT = Answer([0, 70, 71, 72], [73, 74, 75], "", "length")
every_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)
pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def model(tiny_folder, request):
    name = getattr(request.node, "callspec", None) and request.node.callspec.params
    return load_model(tiny_folder((name or {}).get("architecture", "llama")), device="cpu")


def noise(*shape, seed=0):
    return torch.randn(*shape, WIDTH, generator=torch.Generator().manual_seed(seed))


def stock_of(model):
    network = hf.AutoModelForCausalLM.from_pretrained(model.name, attn_implementation="eager")
    decoder = network.get_submodule(model.architecture.decoder)
    return network, decoder.get_submodule(model.architecture.blocks)


@every_architecture
def test_the_lens_equals_a_brute_force_jacobian(model, architecture):
    lens, (network, blocks) = fit_lens(model, SAMPLE), stock_of(model)
    expected = torch.zeros(WIDTH, WIDTH)
    for ids in SAMPLE.passages:

        def last_block(change, ids=ids):
            seen = []
            with (
                blocks[0].register_forward_hook(
                    lambda _, __, out: (
                        (out[0] + change,) if isinstance(out, tuple) else out + change
                    )
                ),
                blocks[-1].register_forward_hook(lambda _, __, out: seen.append(out)),
            ):
                network(torch.tensor([ids]), use_cache=False)
            return seen[0][0].view(len(ids), WIDTH)

        full = torch.autograd.functional.jacobian(last_block, torch.zeros(len(ids), WIDTH))
        valid = range(2, len(ids) - 1)
        expected += sum(full[q, :, p] for p in valid for q in valid if q >= p) / len(valid) / 2
    torch.testing.assert_close(lens.matrices[0], expected, atol=1e-4, rtol=1e-3)
    vectors = output_vectors(model, [5, 6])
    torch.testing.assert_close(
        pull_back(model, vectors, [0, 1], SAMPLE),
        lens_directions(lens, vectors, [0, 1]),
        atol=1e-4,
        rtol=1e-3,
    )


@every_architecture
def test_the_last_layer_reads_as_the_real_logits(model, architecture):
    real = stock_of(model)[0](torch.tensor([TEXT.tokens])).logits[0, -1]
    read = Lens(model).read(residuals(model, TEXT)[:, -1])[-1]
    torch.testing.assert_close(read, real, atol=1e-4, rtol=1e-4)


def test_an_interrupted_fit_resumes(model, monkeypatch):
    real, calls = jacobian._pull_back, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(jacobian, "_pull_back", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit_lens(model, SAMPLE)
    lens = fit_lens(model, SAMPLE)
    assert len(calls) == 3
    halves = [real(model, torch.eye(WIDTH), [1], ids, 2).flatten() for ids in SAMPLE.passages]
    torch.testing.assert_close(lens.matrices[1].flatten(), sum(halves) / 2)
    assert lens.agreement[1] == pytest.approx(float(torch.cosine_similarity(*halves, 0)), abs=1e-5)


def test_lens_files_are_checked(model, tmp_path):
    good = {"J": {0: torch.eye(WIDTH).half()}, "n_prompts": 3}
    torch.save(good, tmp_path / "lens.pt")
    assert load_lens(model, tmp_path / "lens.pt").layers == [0, 2]
    for name, content, message in [
        ("a.pt", good | {"J": {0: torch.eye(5)}}, "has width 32"),
        ("b.pt", good | {"provenance": {"model": "org/other"}}, "recorded for org/other"),
        ("gpt2_jacobian_lens.pt", good, "recorded for gpt2"),
        ("c.pt", {"jacobian_sum": {}}, "not a finished lens"),
        ("d.pt", good | {"code": TEXT}, "not a file of plain weights"),
    ]:
        torch.save(content, tmp_path / name)
        with pytest.raises(ValueError, match=message):
            load_lens(model, tmp_path / name)


@every_architecture
def test_a_batch_equals_one_hooked_generate_call_each(model, architecture):
    (network, blocks), push = stock_of(model), amplify([0, 1], noise(2, 3))
    model.network.generation_config.eos_token_id = ends = [1, *range(100, 125)]
    prompts = [chat_ids(model, text) for text in ("a", "the cat sat", "hello", "why not") * 2]
    strengths = [0, 0.1, -0.5, 1, 0.3, 0, 2, -1]
    answers = generate(model, prompts, [push * s for s in strengths], max_new=8)
    for ids, strength, answer in zip(prompts, strengths, answers, strict=True):

        def hook(vector):
            def add(_, __, out):
                h = out[0] if isinstance(out, tuple) else out
                h += h.norm(dim=-1, keepdim=True) * vector

            return add

        with (
            blocks[0].register_forward_hook(hook(strength * push.push[0])),
            blocks[1].register_forward_hook(hook(strength * push.push[1])),
        ):
            options = {"max_new_tokens": 8, "do_sample": False, "eos_token_id": ends}
            expected = network.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist()
        assert answer.ids == expected
        assert answer.stop == ("end token" if expected[-1] in ends else "length")


@every_architecture
def test_scores_equal_their_definitions(model, architecture):
    steer = amplify([1], noise(1, 2), 0.5)
    table = score(model, [TEXT], [None, steer, steer * 0], {"w": [9, 10]})
    off, on = (
        Lens(model).logits(2, residuals(model, TEXT, s)[-1, 3:-1]).log_softmax(-1)
        for s in (None, steer)
    )
    kl = float(torch.nn.functional.kl_div(on, off, log_target=True, reduction="batchmean"))
    assert table.kl.tolist() == pytest.approx([0, kl, 0], abs=1e-4)
    assert table.w[1] == pytest.approx(float((on - off)[:, 9:11].mean()), abs=1e-4)
    assert table.likelihood[1] == pytest.approx(float(on[range(3), TEXT.ids].mean()), abs=1e-4)


@pytest.mark.parametrize(
    ("where", "changed"),
    [("all", "1111111"), ("not-first", "0111111"), ("prompt", "1111000"), ("answer", "0000111")],
)
def test_only_the_chosen_positions_and_layers_change(model, where, changed):
    off, on = residuals(model, TEXT), residuals(model, TEXT, amplify([1], noise(1, 1), 0.2), where)
    assert torch.equal(off[0], on[0])
    shares = (on[1] - off[1]).norm(dim=-1) / off[1].norm(dim=-1)
    assert shares.tolist() == pytest.approx([0.2 * int(bit) for bit in changed], abs=1e-5)


def test_ablation_removes_its_span_and_controls_remove_as_much(model):
    directions = noise(1, 2)[:, [0, 1, 0]]
    real = ablate([1], directions)
    assert real.basis.norm(dim=-1).round().tolist() == [[1, 1, 0]]
    control = ablate([1], noise(1, 2, seed=1)).matched_to(real)
    off, on, other = (residuals(model, TEXT, steer)[1] for steer in (None, real, control))
    assert (on @ directions[0].T).abs().max() < 1e-4
    torch.testing.assert_close((other - off).norm(dim=-1), (on - off).norm(dim=-1))


def test_hooks_are_removed_after_an_error(model):
    with pytest.raises(RuntimeError):
        generate(model, [TEXT.prompt], [amplify([1], torch.ones(1, 1, 5))], 2)
    assert not any(module._forward_hooks for module in model.network.modules())


def test_bad_words_and_layers_are_errors(model):
    found = single_tokens(model, ["a", "long"])
    assert (model.spell(found.ids), found.missing) == (["A", "a"], ["long"])
    with pytest.raises(ValueError, match="None of"):
        single_tokens(model, ["long"])
    with pytest.raises(ValueError, match="Layer 3 is out of range"):
        generate(model, [TEXT.prompt], [amplify([3], noise(1, 1))])


def test_rank_counts_strictly_larger_logits():
    assert rank(torch.tensor([[1.0, 3, 3, 2]] * 2), torch.tensor([2, 3])).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Water falls, rises and falls again.", []),
        ("", ["lost-task", "short", "nonascii"]),
        ("water water water water water water", ["loop"]),
        ("waters run deep in the old well", ["lost-task"]),
    ],
)
def test_flags(text, expected):
    assert flags(text) == expected


def test_repetition():
    assert (repetition([1, 2, 3]), repetition([7] * 5)) == (0, 0.75)


def test_flags_give_the_published_verdicts(public_data):
    records = [json.loads(p.read_bytes()) for p in public_data.glob("steering-records/*.json")]
    intact = [r["params"]["steer"] for r in records if not flags(r["generated"][0])]
    assert len(records) == 6
    assert sorted(round(s["alpha"], 4) if s else 0 for s in intact) == [0, 0.0075, 0.0106]


def test_a_bracket_ends_at_the_first_break():
    tried = pd.DataFrame({"task": [0] * 3 + [1] * 3, "sign": 1, "strength": [1, 2, 4] * 2})
    found = brackets(tried.assign(intact=[True, False, True] + [True] * 3))
    assert found[["intact", "broken"]].to_numpy().tolist() == [[1, 2], [4, math.inf]]


def test_the_band_starts_where_ranks_stay_good(model):
    rules = read_protocol("data/steering.yml").model_copy(update={"band_rank_share": 0.05})
    model.n_layers = 16
    ranks = pd.DataFrame({"layer": range(16), "rank": [99, 1, 99, 99, 99, 14] + [5] * 10})
    assert choose_band(model, ranks, rules) == [6, 7, 8, 9]


def test_each_test_of_a_window_can_fail():
    rules, high, low = read_protocol("data/steering.yml"), estimate([2] * 8), estimate([0.5] * 8)
    beats_all, beats_most = rank_p(20, range(20)), rank_p(19, range(20))
    assert all(rules.judge(high, [beats_all], 1).values())
    assert not rules.judge(low, [beats_all], 1)["present"]
    assert not rules.judge(high, [beats_all, beats_most], 1)["specific"]
    assert not rules.judge(high, [beats_all], 0.75)["harmless"]
