"""Whole editions, end to end: quick on the real models, and Gemma's on tiny stand-ins."""

import json
import os

import pytest
import torch
import transformers as hf
import yaml
from circuit_audit import load_model
from circuit_audit.project import root
from circuit_audit.running.chapters import chapters, read_edition
from circuit_audit.steering.runs import chat_ids, generate
from circuit_audit.steering.text_checks import flags
from random_dictionaries import random_transcoders
from tiny import SPECIAL, WIDTH, save_tiny_model
from tokenizers import ByteLevelBPETokenizer
from toy_book import command

CHAT = "<bos>{% for m in messages %}user\n{{ m.content }}\n{% endfor %}model\n"


def build(out, edition, *overrides, **environment):
    options = [part for override in overrides for part in ("-p", override)]
    done = command(
        "build", "--edition", edition, "--out", out, *options, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    for path in out.glob("runs/*.ipynb"):
        outputs = [
            o for cell in json.loads(path.read_text())["cells"] for o in cell.get("outputs", [])
        ]
        assert [o["text"] for o in outputs if o["output_type"] == "stream"] == [], path.name
    return {path.stem: json.loads(path.read_text()) for path in out.glob("runs/*.json")}


@pytest.mark.real_model
def test_the_quick_edition_runs_every_chapter_and_repeats_itself(tmp_path):
    records = build(tmp_path / "out", "quick")
    assert set(records) == {chapter.name for chapter in chapters() if not chapter.recorded}
    assert all(record["results"] and record["provenance"]["models"] for record in records.values())
    for name in ("06-confound", "11-dose-and-controls"):
        assert command("run", name, "--edition", "quick", "--out", tmp_path).returncode == 0
        again = json.loads((tmp_path / f"{name}.json").read_text())
        assert again["results"] == records[name]["results"]


@pytest.fixture
def hub(tmp_path):
    """Makes an entry in a private, offline hub cache, so that names load by the real code."""

    def snapshot(name):
        folder = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        (folder / "snapshots" / ("0" * 40)).mkdir(parents=True)
        (folder / "refs").mkdir()
        (folder / "refs/main").write_text("0" * 40)
        return folder / "snapshots" / ("0" * 40)

    snapshot.environment = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    snapshot.environment["CIRCUIT_TRACER_CACHE_DIR"] = str(tmp_path / "transcoders")
    return snapshot


@pytest.fixture(scope="module")
def tokenizer():
    names = ("cities.csv", "templates.txt", "steering.yml")
    text = " ".join((root() / "data" / name).read_text() for name in names).replace(",", " ")
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([" ".join(text.split())], 4000, 1, False, SPECIAL)
    special = dict(zip(("bos_token", "eos_token", "pad_token"), SPECIAL, strict=True))
    return hf.PreTrainedTokenizerFast(tokenizer_object=trained, chat_template=CHAT, **special)


def test_the_gemma_2_edition(hub, tokenizer, tmp_path, empty_cache):
    model = load_model(save_tiny_model(hub("google/gemma-2-2b"), "gemma2", tokenizer))
    save_tiny_model(hub("openai-community/gpt2"), "gpt2", tokenizer)
    hooks, folder = ("ln2.hook_normalized", "hook_mlp_out"), hub("mwhanna/gemma-scope-transcoders")
    random_transcoders(model, "per-layer", "jump_relu", False, hooks, 96).to_safetensors(folder)
    config = dict(zip(("feature_input_hook", "feature_output_hook"), hooks, strict=True))
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"model_kind": "transcoder_set"}))
    small = ["max_countries=4", "n_graphs=2", "n_trios=2", "n_passages=10", "n_held_out=2"]
    records = build(tmp_path / "out", "gemma-2-2b", *small, "n_shared=3", **hub.environment)
    assert len(records) == len(read_edition("gemma-2-2b").only)
    assert records["07-decisive-test"]["provenance"]["dictionaries"] == [
        "mwhanna/gemma-scope-transcoders"
    ]


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_the_gemma_3_edition(hub, tokenizer, tmp_path, empty_cache, dtype):
    folder = save_tiny_model(hub("google/gemma-3-12b-it"), "gemma3", tokenizer, n_layers=48)
    path = (
        hub("neuronpedia/jacobian-lens") / read_edition("gemma-3-12b").all["lens"].split("/", 2)[2]
    )
    path.parent.mkdir(parents=True)
    matrices = {n: (torch.eye(WIDTH) + 0.1 * torch.randn(WIDTH, WIDTH)).half() for n in range(47)}
    torch.save(
        {"J": matrices, "n_prompts": 9, "source_layers": [*matrices], "d_model": WIDTH}, path
    )
    # A random model passes no real task, so each task asks for a word that it happens to say.
    model, rules = (
        load_model(folder, dtype=dtype),
        yaml.safe_load((root() / "data/steering.yml").read_text()),
    )
    answers = generate(model, [chat_ids(model, prompt) for prompt in rules["tasks"]], max_new=10)
    said = {
        prompt: word
        for prompt, answer in zip(rules["tasks"], answers, strict=True)
        for word in answer.text.split()
        if word.isascii() and word.isalpha() and not flags(answer.text, word)
    }
    (tmp_path / "p.yml").write_text(yaml.safe_dump(rules | {"tasks": said}))
    small = [f"protocol={tmp_path / 'p.yml'}", "task_word=water", "max_new=10", "n_controls=2"]
    small += ["bisections=1", "ladder=[0.01, 0.1]", "max_tasks=8", f"dtype={dtype}"]
    records = build(tmp_path / "out", "gemma-3-12b", *small, **hub.environment)
    assert records["10-steering-audit"]["results"]["band"] == "[28, 31, 34, 37]"
    assert records["11-dose-and-controls"]["results"]["verdict"] == "inconclusive"


def test_a_missing_model_says_what_to_do(hub):
    done = command("run", "signal", "--edition", "gemma-2-2b", env=os.environ | hub.environment)
    assert done.returncode == 1
    assert "accept its licence" in done.stderr and "hf auth login" in done.stderr


def test_a_folder_of_graphs_is_audited_without_a_model(hub, tmp_path, public_data):
    table = "group,item\nTexas,Austin\nTexas,Houston\nCalifornia,Sacramento\nCalifornia,Oakland\n"
    (tmp_path / "t.csv").write_text(table)
    options = [
        "-p",
        f"table={tmp_path}/t.csv",
        "-p",
        f"graphs={public_data}/public-graphs/gemma-clt",
    ]
    done = command("run", "12", "--out", tmp_path, *options, env=os.environ | hub.environment)
    assert done.returncode == 0, done.stderr
    record = json.loads((tmp_path / "12-your-own-claim.json").read_text())
    assert (record["provenance"]["models"], record["results"]["feature_verdict"]) == (
        {},
        "inconclusive",
    )
    packet = (tmp_path / "12-your-own-claim/review-packet.html").read_text()
    assert "clt" in packet and f"{record['results']['feature_same_item_mean']:.2f}" not in packet
