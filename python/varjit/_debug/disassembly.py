"""A compiled kernel's machine code, by the disassembler that is installed."""

import shutil
import subprocess
import tempfile

from varjit._errors import DeviceError


def _command(target: str) -> list[str]:
    if target == "cpu":
        if program := shutil.which("objdump"):
            return [program, "--disassemble", "--no-show-raw-insn"]
        raise DeviceError("cache: machine code for the CPU needs objdump, from binutils")

    from cuda import pathfinder

    if program := pathfinder.find_nvidia_binary_utility("nvdisasm") or shutil.which("nvdisasm"):
        return [program, "--print-code"]
    raise DeviceError("cache: SASS needs nvdisasm; `pip install nvidia-cuda-nvdisasm` has it")


def disassemble(binary: bytes, target: str) -> str:
    """By objdump for the CPU, and by nvdisasm for a GPU."""
    command = _command(target)
    with tempfile.NamedTemporaryFile(prefix="varjit-") as file:
        file.write(binary)
        file.flush()
        done = subprocess.run([*command, file.name], capture_output=True, errors="replace")
    if done.returncode != 0:
        raise DeviceError(f"cache: {command[0]} failed:\n{done.stderr}")
    return done.stdout
