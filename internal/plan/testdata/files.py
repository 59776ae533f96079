"""Runs a plan on every tensor of some safetensors files, and checks the output with the format's own reader.

files.py DEMO FILE...
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors


def read(path: Path) -> dict[str, Any]:
    deserialize: Any = safetensors.deserialize  # it has no annotations
    return dict(deserialize(path.read_bytes()))


def transposed(entry: dict[str, Any]) -> dict[str, Any]:
    width = len(entry["data"]) // max(int(np.prod(entry["shape"])), 1)
    bits = np.frombuffer(entry["data"], f"u{width or 1}").reshape(entry["shape"]).T
    return {"dtype": entry["dtype"], "shape": list(bits.shape), "data": bits.tobytes()}


def check(demo: str, source: Path, folder: Path) -> None:
    """Each tensor is transposed on one stream, and then zeroed on another."""
    steps: list[dict[str, Any]] = []
    want = {}
    for i, (name, entry) in enumerate(read(source).items()):
        axes = ", ".join(map(str, reversed(range(len(entry["shape"])))))
        steps.append(
            {
                "op": "materialize",
                "src": f"{name}.permute({axes})",
                "as": f"{name}.T",
                "stream": i % 4,
            }
        )
        steps.append({"op": "fill_zero", "dst": name, "stream": (i + 1) % 4})
        want[f"{name}.T"] = transposed(entry)
        want[name] = entry | {"data": bytes(len(entry["data"]))}
    plan, out = folder / "plan.json", folder / "out.safetensors"
    plan.write_text(json.dumps({"steps": steps, "save": list(want)}))
    subprocess.run([demo, "run", plan, "--in", source, "--out", out], check=True)
    got = read(out)
    if wrong := [
        name for name in want.keys() | got.keys() if got.get(name) != want.get(name)
    ]:
        sys.exit(f"{source}: wrong tensors: {wrong}")
    print(f"{source.name}: {len(got)} tensors are right")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for argument in sys.argv[2:]:
            check(sys.argv[1], Path(argument), Path(scratch))
