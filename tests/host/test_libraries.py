"""Libraries with threads, workers and allocators of their own give the same results under `run`."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

PROGRAMS = {
    "torch": """
import torch

torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(256, 3, 48, 48), torch.randint(4, (256,)))
layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.LazyLinear(4)
model = torch.nn.Sequential(*layers)
model(data[:1][0])
optimiser = torch.optim.SGD(model.parameters(), 1e-3)
for _ in range(2):
    for images, labels in torch.utils.data.DataLoader(data, 32, num_workers=2):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
print(f"{loss.item():.3f}")
""",
    "numba": """
import numba
import numpy as np

@numba.njit(parallel=True)
def sums(count):
    totals = np.zeros(count, np.int64)
    for i in numba.prange(count):
        totals[i] = np.cumsum(np.arange(20_000 + 3000 * i))[::7].sum()
    return totals

print(sums(200).tolist())
""",
    "pyarrow": """
import numpy as np
import pyarrow as pa

for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
    pa.set_memory_pool(pool)
    table = pa.table({"key": np.arange(10**6) % 999, "value": np.arange(10**6)})
    sums = table.group_by("key").aggregate([("value", "sum")])
    print(table.join(sums, "key").sort_by("value")["value_sum"].to_numpy()[::99_999])
""",
    "mpi4py": """
import numpy as np
from mpi4py import MPI

world, totals = MPI.COMM_WORLD, []
for size in range(100_000, 3_000_000, 400_000):
    total = np.empty(size)
    world.Allreduce(np.arange(size, dtype=float) + world.rank, total)
    totals.append(world.allreduce(total[::1000].sum()) + len(world.bcast(bytes(size))))
if world.rank == 0:
    print(world.size, totals)
""",
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_same_results(library):
    launcher = ["mpiexec", "-n", "2"] if library == "mpi4py" else []
    if not find_spec(library) or (launcher and not shutil.which("mpiexec")):
        pytest.skip(f"{library} is not installed")
    stock, pooled = (
        subprocess.check_output(
            [*launcher, sys.executable, *how, "-c", PROGRAMS[library]], timeout=120
        )
        for how in ([], ["-m", "mempool", "run"])
    )
    assert stock and pooled == stock
