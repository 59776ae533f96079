"""Holds the demo's checkpoint commands to safetensors, NumPy and PyTorch, and times them.

generate DIR [--layers N] [--hidden N]   write a Llama-shaped Hugging Face folder
check DEMO MODEL WORK                    reshard 2, 4 and 8 ways, compare with torch.chunk, merge back
formats DEMO WORK [FILE...]              read files that NumPy and safetensors write, and the given ones
faults DEMO MODEL WORK                   interrupt, kill, run out of room, and watch a terminal (Linux)
time DEMO MODEL WORK [--cold]            time reshard and merge beside cp and PyTorch (Linux)
"""

import argparse
import itertools
import json
import os
import pty
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

METADATA = {"format": "pt"}
Stored = dict[str, tuple[str, list[int], bytes]]


def llama_shapes(layers: int, hidden: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yields names and shapes in the proportions of Llama 3 8B, with a smaller vocabulary."""
    inner, kv, vocabulary = hidden * 7 // 2, hidden // 4, hidden * 125 // 16
    yield "model.embed_tokens.weight", (vocabulary, hidden)
    for layer in range(layers):
        for name, shape in {
            "input_layernorm.weight": (hidden,),
            "self_attn.q_proj.weight": (hidden, hidden),
            "self_attn.q_proj.bias": (hidden,),
            "self_attn.k_proj.weight": (kv, hidden),
            "self_attn.v_proj.weight": (kv, hidden),
            "self_attn.o_proj.weight": (hidden, hidden),
            "self_attn.o_proj.bias": (hidden,),
            "post_attention_layernorm.weight": (hidden,),
            "mlp.gate_proj.weight": (inner, hidden),
            "mlp.up_proj.weight": (inner, hidden),
            "mlp.down_proj.weight": (hidden, inner),
        }.items():
            yield f"model.layers.{layer}.{name}", shape
    yield "model.norm.weight", (hidden,)
    yield "lm_head.weight", (vocabulary, hidden)


def llama_axis(name: str) -> int | None:
    if name.endswith(("o_proj.weight", "down_proj.weight")):
        return 1
    return None if "norm" in name or "o_proj" in name else 0


def generate(folder: Path, layers: int, hidden: int) -> None:
    """Fills the tensors with random bits, so NaN payloads and subnormals occur."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(1)
    parts = list(itertools.batched(llama_shapes(layers, hidden), 23))
    homes: dict[str, str] = {}
    for number, part in enumerate(parts, 1):
        file = f"model-{number:05}-of-{len(parts):05}.safetensors"
        bits = {
            name: random.integers(0, 1 << 16, shape, np.uint16) for name, shape in part
        }
        save_file(
            {
                name: torch.from_numpy(b).view(torch.bfloat16)
                for name, b in bits.items()
            },
            folder / file,
            METADATA,
        )
        homes |= dict.fromkeys(bits, file)
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": homes})
    )


def run(*command: object) -> None:
    subprocess.run(
        [str(word) for word in command], check=True, stdout=subprocess.DEVNULL
    )


def expect(good: bool, what: str) -> None:
    if not good:
        sys.exit(f"FAILED: {what}")


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (
        a.dtype == b.dtype
        and a.shape == b.shape
        and torch.equal(
            a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8)
        )
    )


def expect_part(
    path: Path,
    model: dict[str, torch.Tensor],
    rank: int,
    ways: int,
    dtype: torch.dtype | None = None,
) -> None:
    got = load_file(path)
    expect(got.keys() == model.keys(), f"the names in {path}")
    for name, source in model.items():
        axis = llama_axis(name)
        want = source if axis is None else torch.chunk(source, ways, axis)[rank]
        if dtype is None:
            expect(same_bits(got[name], want), f"{name} in {path}")
        else:  # a conversion need not keep the payload of a NaN
            torch.testing.assert_close(
                got[name], want.to(dtype), rtol=0, atol=0, equal_nan=True
            )


def metadata_of(path: Path) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return dict(file.metadata() or {})


def check(demo: Path, folder: Path, work: Path) -> None:
    model = {
        name: t
        for file in folder.glob("*.safetensors")
        for name, t in load_file(file).items()
    }
    expect(len(model) > 0, f"{folder} has tensors")
    ranks, merged = work / "ranks", work / "merged.safetensors"
    for ways in (8, 4, 2):  # each run replaces a wider one
        run(
            demo, "reshard", folder, "--ways", ways, "--preset", "llama", "--out", ranks
        )
        expect(len(list(ranks.iterdir())) == ways, f"{ranks} has {ways} files")
        for rank in range(ways):
            path = ranks / f"rank-{rank}.safetensors"
            expect_part(path, model, rank, ways)
            expect(
                metadata_of(path).items() >= METADATA.items(), f"the metadata of {path}"
            )
        run(demo, "merge", ranks, "--out", merged)
        expect_part(merged, model, 0, 1)
        expect(metadata_of(merged) == METADATA, f"the metadata of {merged}")
        print(
            f"{ways} ways: {len(model)} tensors equal torch.chunk, and merge back bit for bit"
        )
    run(
        demo,
        "reshard",
        folder,
        "--ways",
        2,
        "--preset",
        "llama",
        "--dtype",
        "float16",
        "--out",
        ranks,
    )
    expect_part(ranks / "rank-1.safetensors", model, 1, 2, torch.float16)
    print("--dtype float16 equals Tensor.to")


def stored(path: Path) -> Stored:
    """Reads a file with its format's own reader."""
    if path.suffix != ".npy":
        deserialize: Callable[[bytes], list[tuple[str, dict[str, Any]]]] = (
            safetensors.deserialize
        )
        entries = deserialize(path.read_bytes())
        return {name: (e["dtype"], e["shape"], bytes(e["data"])) for name, e in entries}
    a = np.load(path)
    dtype = "BOOL" if a.dtype.kind == "b" else f"{a.dtype.kind.upper()}{8 * a.itemsize}"
    return {
        path.stem: (
            dtype,
            list(a.shape),
            a.astype(a.dtype.newbyteorder("<")).tobytes("C"),
        )
    }


def write_samples(work: Path) -> Iterator[Path]:
    random = np.random.default_rng(2)
    layouts = itertools.cycle(
        itertools.product(
            [(1, 0), (2, 0), (3, 0)], [(), (5,), (0, 3), (3, 4), (2, 3, 4)]
        )
    )
    for code in (
        "f8",
        "f4",
        "f2",
        "i8",
        "i4",
        "i2",
        "i1",
        "u8",
        "u4",
        "u2",
        "u1",
        "b1",
    ):
        for number, (order, fortran) in enumerate(
            itertools.product("<>", (False, True))
        ):
            version, shape = next(layouts)
            a = np.asarray(
                random.integers(0, 2 if code == "b1" else 100, shape)
            ).astype(order + code)
            path = work / f"{code}.{number}.npy"
            with path.open("wb") as file:
                np.lib.format.write_array(
                    file, np.array(a, order="F" if fortran else "C"), version
                )
            yield path
    path = work / "odd.safetensors"
    bits = torch.arange(16, dtype=torch.uint8).reshape(2, 8)
    foreign = (
        torch.complex64,
        torch.float8_e8m0fnu,
        torch.float4_e2m1fn_x2,
        torch.float8_e4m3fnuz,
        torch.float8_e5m2fnuz,
    )
    tensors = {str(dtype): bits.clone().view(dtype) for dtype in foreign}
    tensors |= {
        "": torch.tensor(1.5),
        'a/b\n\x1b[é😀"': torch.zeros(0, 3),
        "deep": torch.ones([1] * 9 + [3]),
    }
    save_file(tensors, path, {"note": "<é>\n"})
    yield path


def formats(demo: Path, work: Path, given: list[Path]) -> None:
    paths = [*write_samples(work), *given]
    for path in paths:
        run(demo, "show", path)
        usable = {
            name: t
            for name, t in stored(path).items()
            if name != "deep" and not name.startswith("torch.")
        }
        (work / "plan.json").write_text(json.dumps({"save": list(usable)}))
        run(
            demo,
            "run",
            work / "plan.json",
            "--in",
            path,
            "--out",
            work / "loaded.safetensors",
        )
        expect(
            stored(work / "loaded.safetensors") == usable,
            f"the values that run loads from {path}",
        )
        run(demo, "reshard", path, "--ways", 1, "--out", work / "one")
        run(demo, "merge", work / "one", "--out", work / "back.safetensors")
        expect(
            stored(work / "back.safetensors") == stored(path), f"the values of {path}"
        )
        expect(
            path.suffix == ".npy"
            or metadata_of(work / "back.safetensors") == metadata_of(path),
            f"the metadata of {path}",
        )
    print(
        f"{len(paths)} files, {len(given)} of them given, have the values that NumPy or safetensors reads"
    )


def snapshot(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def signal_midway(command: list[str], number: int) -> tuple[int, str]:
    """Sends a signal once the command has written a mebibyte, and returns its status and its messages."""
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        counters = Path(f"/proc/{process.pid}/io")
        while process.poll() is None and int(counters.read_text().split()[3]) < 1 << 20:
            pass
        process.send_signal(number)
        messages = process.communicate()[1]
    return process.returncode, messages


def faults(demo: Path, folder: Path, work: Path) -> None:
    out = work / "faults"
    reshard = [
        str(demo),
        "reshard",
        str(folder),
        "--ways",
        "2",
        "--preset",
        "llama",
        "--out",
        str(out / "ranks"),
    ]
    merge = [str(demo), "merge", str(out / "ranks"), "--out", str(out / "merged")]
    for command in (reshard, merge):
        terminal, line = pty.openpty()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=line)
        os.write(line, b"\n")
        expect(
            b"% |" in os.read(terminal, 4096), f"{command[1]} shows a bar on a terminal"
        )
        expect(
            subprocess.run(command, check=True, capture_output=True).stderr == b"",
            "a pipe gets no bar",
        )
        for number, outcome in {
            signal.SIGINT: (1, "demo: interrupted\n"),
            signal.SIGKILL: (-9, ""),
        }.items():
            for _ in range(20):  # on a busy machine the signal can come too late
                before, got = snapshot(out), signal_midway(command, number)
                if got[0] != 0:
                    break
            expect(
                got == outcome,
                f"{command[1]} ends with {outcome} on {number.name}, not with {got}",
            )
            expect(
                snapshot(out) == before,
                f"{command[1]} changes no file on {number.name}",
            )
        limited = subprocess.run(
            ["prlimit", "--fsize=1000000", *command],
            check=False,
            capture_output=True,
            text=True,
        )
        expect(
            limited.returncode == 1 and "file too large" in limited.stderr,
            f"{command[1]} reports a lack of room",
        )
        expect(snapshot(out) == before, f"{command[1]} changes no file without room")
    print(
        "Ctrl-C, a kill and a lack of room change no file; only a terminal gets a bar"
    )


def torch_reshard(folder: Path, out: Path, ways: int) -> None:
    """Does the job as a script would, one rank at a time, and prints the time without the imports."""
    start = time.perf_counter()
    out.mkdir()
    model = {
        name: t
        for file in folder.glob("*.safetensors")
        for name, t in load_file(file).items()
    }
    for rank in range(ways):
        part = {
            name: t
            if (axis := llama_axis(name)) is None
            else t.chunk(ways, axis)[rank].contiguous()
            for name, t in model.items()
        }
        save_file(part, out / f"rank-{rank}.safetensors", METADATA)
    os.sync()
    print(time.perf_counter() - start)


def measure(command: list[object]) -> tuple[float, float, str]:
    """Returns seconds, peak resident MiB and the output. GNU time keeps this process's memory out of the peak."""
    os.sync()
    start = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%M", *map(str, command)],
        check=True,
        capture_output=True,
        text=True,
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024, done.stdout


def time_all(
    demo: Path, folder: Path, work: Path, only: list[str], rounds: int, cold: bool
) -> None:
    out, ranks = work / "out", work / "ranks"
    commands: dict[str, list[object]] = {
        "cp": ["sh", "-c", 'cp -r "$0" "$1" && sync', folder, out],
        "torch": [sys.executable, __file__, "torch-reshard", folder, out],
        "reshard": [
            demo,
            "reshard",
            folder,
            "--ways",
            4,
            "--preset",
            "llama",
            "--out",
            ranks,
        ],
        "merge": [demo, "merge", ranks, "--out", out],
    }
    results: dict[str, list[tuple[float, float]]] = {}
    for _, name in itertools.product(range(rounds), only or commands):
        for path in (ranks if name == "merge" else folder).iterdir() if cold else ():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        # Each command follows the same deletion, since a virtual machine reuses pages faster than it gets new ones.
        run("rm", "-rf", ranks if name == "reshard" else out)
        seconds, resident, printed = measure(commands[name])
        results.setdefault(name, []).append((seconds, resident))
        if name == "torch":
            results.setdefault("torch, less imports", []).append(
                (float(printed), resident)
            )
    for name, runs in results.items():
        times = [seconds for seconds, _ in runs]
        print(
            f"{name:20} median {statistics.median(times):6.2f} s ({min(times):.2f} to {max(times):.2f}), peak {max(r for _, r in runs):6.0f} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "command",
        choices=["generate", "check", "formats", "faults", "time", "torch-reshard"],
    )
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--hidden", type=int, default=4096)
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--cold", action="store_true", help="drop the inputs from the file cache first"
    )
    args = parser.parse_args()
    match args.command, args.paths:
        case "generate", [folder]:
            generate(folder, args.layers, args.hidden)
        case "check", [demo, folder, work]:
            check(demo.resolve(), folder, work)
        case "formats", [demo, work, *given]:
            formats(demo.resolve(), work, given)
        case "faults", [demo, folder, work]:
            faults(demo.resolve(), folder, work)
        case "time", [demo, folder, work]:
            time_all(demo.resolve(), folder, work, args.only, args.rounds, args.cold)
        case "torch-reshard", [folder, out]:
            torch_reshard(folder, out, 4)
        case _:
            parser.error("wrong number of paths")


if __name__ == "__main__":
    main()
