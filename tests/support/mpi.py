"""Starting a job of two ranks."""

import importlib.util
import shutil
import unittest

# On this machine alone, through shared memory.
MPIRUN = """mpirun -n 2 --allow-run-as-root --oversubscribe --timeout 300 --mca pml ob1
    --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo
    --mca mpi_yield_when_idle 1 --mca odls_base_sigkill_timeout 0 -x VARJIT_DEVICE=cpu""".split()

needs_mpi = unittest.skipUnless(
    shutil.which("mpirun") and importlib.util.find_spec("mpi4py"), "no mpirun or mpi4py"
)
