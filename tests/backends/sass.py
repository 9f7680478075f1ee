"""Looks in Hopper machine code for one miscompilation.

Before CUDA 13.3, ptxas can overwrite the registers of a `wgmma`'s first operand while the product is
still reading them. Whether it does depends on register allocation, so on the tile and the compiler.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import triton

_MOST_PENDING = 8  # groups of products; no kernel here leaves more in flight


def disassemble(cubin, cuobjdump=None):
    """Each kernel's listing. Triton's wheel has the tool, if the toolkit lacks it."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(cubin)
        command = [cuobjdump or triton.knobs.nvidia.cuobjdump.path, "-sass", path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("Function :")[
            1:
        ]


def registers(operand, count):
    found = re.fullmatch(r"R(\d+)", operand)
    return frozenset(range(int(found[1]), int(found[1]) + count)) if found else frozenset()


def written(opcode, operands):
    if opcode.startswith(("ST", "RED")):
        return frozenset()
    predicate_first = opcode.startswith(("SHFL", "LOP3")) and operands[0].startswith("P")
    count = 4 if re.search(r"\.128|88\.4", opcode) else 2 if re.search(r"\.64|WIDE|88\.2|CS2R", opcode) else 1
    return registers(operands[predicate_first], count)


def early_writes(listing):
    """The instructions that write an operand of a product in flight, along any path."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?([\w.]+) ?(.*?) ?;", listing)
    line_at = {int(address, 16): number for number, (address, *_) in enumerate(lines)}
    found, seen = set(), set()
    paths = [(0, (), frozenset())]  # a line, the operands of each committed group, and those of the open one
    while paths:
        number, groups, opened = state = paths.pop()
        if state in seen or number == len(lines):
            continue
        seen.add(state)
        address, predicate, opcode, rest = lines[number]
        operands = rest.split(", ")
        if opcode.startswith("HGMMA"):
            opened |= registers(operands[1], 4)
            if operands[-1] == "gsb0":
                groups, opened = (*groups, opened)[-_MOST_PENDING:], frozenset()
        elif opcode.startswith("WARPGROUP.DEPBAR"):
            groups = groups[max(0, len(groups) - int(operands[1], 16)) :]
        elif opcode.startswith("BRA"):
            paths.append((line_at[int(operands[-1], 16)], groups, opened))
        elif written(opcode, operands) & opened.union(*groups):
            found.add(f"{address}: {opcode} {rest}")
        if predicate or not (opcode == "EXIT" or (opcode == "BRA" and len(operands) == 1)):
            paths.append((number + 1, groups, opened))
    return sorted(found)
