"""Running one chapter over a grid of parameters, here or on Dask workers."""

import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from pydantic import Field

from circuit_audit.markup import escape
from circuit_audit.running.chapters import Chapter, find_chapter, read_edition
from circuit_audit.running.execution import ChapterFailed, run_chapter
from circuit_audit.settings import Settings, read_settings
from circuit_audit.storage import digest, write_text

MAX_POINTS = 10_000
_ONE_AT_A_TIME = threading.Lock()  # a worker's threads share one GPU and one working directory

Point = tuple[Chapter, dict[str, Any], Path, Path]  # with its output and working folders


class SweepFile(Settings):
    chapter: str
    edition: str = "full"
    parameters: dict[str, Any] = {}
    grid: dict[str, list[Any]] = Field(min_length=1)


def run_point(point: Point) -> str:
    """The error, or nothing if the point finished."""
    chapter, values, folder, working_folder = point
    try:
        with _ONE_AT_A_TIME, chdir(working_folder):
            run_chapter(chapter, values, folder, f"{folder.name} ")
    except ChapterFailed as error:
        return str(error)
    return ""


def claim_gpu(place: int) -> None:
    """Leave this worker one of its machine's GPUs. A scheduler such as Slurm may have already."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True).stdout
        visible = ",".join(line for line in listed.split() if line.startswith("GPU-"))
    if gpus := [gpu for gpu in (visible or "").split(",") if gpu]:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)]


def _on_dask(points: list[Point], address: str) -> Iterator[tuple[int, str]]:
    try:
        import distributed
    except ImportError:
        raise ValueError("--scheduler needs Dask: install the package's `dask` extra.") from None
    with distributed.Client(address) as client:
        client.wait_for_workers(1)
        workers = client.scheduler_info(n_workers=-1)["workers"]
        for worker, about in workers.items():
            neighbours = sorted(w for w in workers if workers[w]["host"] == about["host"])
            client.run(claim_gpu, neighbours.index(worker), workers=[worker])
        futures = {client.submit(run_point, p, pure=False): i for i, p in enumerate(points)}
        for future in distributed.as_completed(futures):
            failed = future.status != "finished"
            yield futures[future], repr(future.exception()) if failed else future.result()


def sweep(path: str, out: Path, scheduler: str | None = None) -> tuple[Path, int]:
    """The comparison page, and the number of points that failed. Finished points are not rerun."""
    settings = read_settings(path, SweepFile)
    chapter, edition = find_chapter(settings.chapter), read_edition(settings.edition)
    if not 0 < (count := math.prod(map(len, settings.grid.values()))) <= MAX_POINTS:
        raise ValueError(f"{path}: the grid has {count:,} points; it needs 1 to {MAX_POINTS:,}.")
    if both := settings.grid.keys() & settings.parameters.keys():
        raise ValueError(f"{path}: {', '.join(both)} is in both `parameters` and `grid`.")
    by_folder: dict[Path, Point] = {}
    for combination in itertools.product(*settings.grid.values()):
        varied = dict(zip(settings.grid, combination, strict=True))
        values = edition.values(chapter, settings.parameters | varied)
        folder = out.resolve() / "points" / digest(values)[:12]
        by_folder[folder] = (chapter, values, folder, Path.cwd())
    points, errors = list(by_folder.values()), {}
    for i, error in _on_dask(points, scheduler) if scheduler else enumerate(map(run_point, points)):
        errors[i] = error
        print(f"{len(errors)} of {len(points)} points: {error or 'done'}", file=sys.stderr)
    _report(points, errors, list(settings.grid), out)
    return (out / "index.html").resolve(), sum(map(bool, errors.values()))


def _report(points: list[Point], errors: dict[int, str], varied: list[str], out: Path) -> None:
    import pandas as pd  # slow to import, and a parameter error should not wait for it

    from circuit_audit.comparison.tables import spreadsheet_csv

    lines, columns = [], {}
    for i, (chapter, values, folder, _) in enumerate(points):
        settings = {name: values[name] for name in varied}
        results = {"error": errors[i]}
        if not errors[i]:
            results = json.loads((folder / f"{chapter.name}.json").read_bytes())["results"]
        start = {"point": folder.name, **settings}
        lines += [start | {"result": name, "value": value} for name, value in results.items()]
        shown = {name: f"{v:.3g}" if isinstance(v, float) else v for name, v in results.items()}
        heading = "<br>".join(escape(f"{name} = {value}") for name, value in settings.items())
        if not errors[i]:
            heading += f'<br><a href="points/{folder.name}/{chapter.name}.ipynb">notebook</a>'
        columns[heading] = {escape(name): escape(value) for name, value in shown.items()}
    write_text(out / "results.csv", spreadsheet_csv(pd.DataFrame(lines)))
    title = escape(f"Sweep of {points[0][0].name}")
    style = "body{font-family:system-ui;margin:2em}td,th{padding:.3em .8em;text-align:right}"
    style += "table{border-collapse:collapse}tbody tr:nth-child(odd){background:#8882}"
    write_text(
        out / "index.html",
        f'<!doctype html><meta charset="utf-8"><title>{title}</title><style>{style}</style>'
        f'<h1>{title}</h1><p>One column for each point. <a href="results.csv">results.csv</a> '
        f"has every digit.</p>{pd.DataFrame(columns).to_html(escape=False, na_rep='', border=0)}",
    )
