"""Runs ranks.cpp alone and under mpirun. Usage: ranks.py MPIRUN PROGRAM"""

import array
import os
import subprocess
import sys
import tempfile
from pathlib import Path

mpirun, program = sys.argv[1:]
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    # UCX patches the allocator, which crashes under ASan.
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_coll": "^ucc",
    "OMPI_MCA_memory": "^patcher",
    "OMP_NUM_THREADS": "1",
}


def run(ranks, scene, path):
    command = [mpirun, "--oversubscribe", "-n", str(ranks), program, path, scene]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)


def train(ranks, scene):
    """The weights, one after the other, and what was said."""
    with tempfile.TemporaryDirectory() as folder:
        done = run(ranks, scene, Path(folder, "net"))
        assert done.returncode == 0, done
        assert os.listdir(folder) == ["net"]
        data = Path(folder, "net").read_bytes()
    return array.array("f", data[8 + int.from_bytes(data[:8], "little") :]), done.stderr


def distance(a, b):
    return 0 if a == b else max(map(abs, map(float.__sub__, a, b)))


alone, skipping = train(1, "none")[0], train(1, "skip")[0]
assert distance(alone, skipping) > 1e-2
gap = distance(train(2, "none")[0], alone)
print(f"two ranks are within {gap:.1e} of one")
assert gap < 1e-5

for scene, cause in (("nan", "holds a NaN"), ("label", "out of range")):
    weights, said = train(2, scene)
    assert distance(weights, skipping) < 1e-5
    assert said.count(cause) == 2 and all(f"rank {r}, step 3" in said for r in (0, 1)), said

for scene in ("means", "guest", "finalize"):
    done = run(2, scene, "unused")
    assert done.returncode == 0, done

done = run(2, "leave", "unused")
assert done.returncode != 0 and "rank 1 has left" in done.stderr, done
done = run(2, "die", "unused")
assert done.returncode != 0 and "signal 9" in done.stdout + done.stderr, done
done = run(2, "none", "absent/net")
assert done.returncode != 0 and "rank 0 failed" in done.stderr, done
