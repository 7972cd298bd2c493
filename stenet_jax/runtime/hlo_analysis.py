"""Estimates a compiled program's peak memory, and on a GPU its kernel count, memory traffic and collectives.

The traffic is the number of bytes that the kernels read and write, ignoring caches. It is a proxy for the run time of
memory-bound programs, such as these networks on a recent GPU. All figures are static estimates, not measurements.
"""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

OPCODES_WITHOUT_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier")
COLLECTIVE_OPCODES = ("all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute")
SLICE_OPCODES = ("slice", "dynamic-slice")

_COMPUTATION = re.compile(r"^(?P<entry>ENTRY )?%?(?P<name>\S+) [^\n]*\{\n(?P<body>.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(
    r"^ +(?:ROOT )?%?(?P<name>\S+) = (?P<shape>.*?) (?P<opcode>[a-z][a-z-]*)\((?P<arguments>.*)", re.MULTILINE
)
_ARRAY_SHAPE = re.compile(r"\b(?:pred|[a-z]+(?P<bits>\d+)\w*)\[(?P<dims>[\d,]*)\]")


class Instruction(NamedTuple):
    opcode: str
    result_bytes: int
    operands: list[str]
    arguments: str  # The text after the opening parenthesis, with the operands and the attributes.

    def get_attribute(self, key: str) -> str:
        match = re.search(rf"\b{key}=[%\"]?([^\s,\"]+)", self.arguments)
        return match[1] if match else ""


Computation = dict[str, Instruction]


class Kernel(NamedTuple):
    kind: str
    op_name: str  # The JAX operation that produced the kernel, with the names of its modules.
    traffic_bytes: int


@dataclasses.dataclass(frozen=True)
class HloStatistics:
    """The kernel count, the memory traffic and the count of each collective in one execution of a program."""

    kernel_count: int
    traffic_bytes: int
    collectives: dict[str, int]


def get_peak_bytes(compiled: Any) -> int:
    """Returns the total size of the inputs, outputs and temporary buffers of `compiled`."""
    memory = compiled.memory_analysis()
    input_output_bytes = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return input_output_bytes + memory.temp_size_in_bytes


def analyse_hlo(hlo_text: str) -> HloStatistics:
    """Returns the statistics of `hlo_text`, the output of `Compiled.as_text()`."""
    kernels = list(iterate_kernels(hlo_text))
    collectives = collections.Counter(kernel.kind for kernel in kernels if kernel.kind in COLLECTIVE_OPCODES)
    return HloStatistics(
        kernel_count=len(kernels),
        traffic_bytes=sum(kernel.traffic_bytes for kernel in kernels),
        collectives=dict(collectives),
    )


def iterate_kernels(hlo_text: str) -> Iterator[Kernel]:
    """Yields every kernel launch in order. The body of a loop is repeated for each iteration."""
    computations = {}
    entry_name = ""
    for match in _COMPUTATION.finditer(hlo_text):
        computations[match["name"]] = _parse_computation(match["body"])
        if match["entry"]:
            entry_name = match["name"]
    return _iterate_launches(computations, entry_name)


def _parse_computation(body: str) -> Computation:
    instructions: Computation = {}
    for match in _INSTRUCTION.finditer(body):
        operand_text = re.split(r"\)(?:,|$)", match["arguments"])[0]
        instructions[match["name"]] = Instruction(
            opcode=match["opcode"],
            result_bytes=_count_shape_bytes(match["shape"]),
            operands=[token for token in re.findall(r"[\w.-]+", operand_text) if token in instructions],
            arguments=match["arguments"],
        )
    return instructions


def _count_shape_bytes(shape: str) -> int:
    """Returns the size of an array or tuple shape, such as "(f32[2,3], pred[4])"."""
    total = 0
    for bits, dims in _ARRAY_SHAPE.findall(shape):
        element_count = math.prod(int(dim) for dim in re.findall(r"\d+", dims))
        total += int(bits or 8) // 8 * element_count
    return total


def _iterate_launches(computations: dict[str, Computation], name: str) -> Iterator[Kernel]:
    instructions = computations[name]
    for instruction in instructions.values():
        kind = instruction.opcode.removesuffix("-start")
        if kind == "while":
            body_kernels = list(_iterate_launches(computations, instruction.get_attribute("body")))
            yield from body_kernels * _get_trip_count(instruction)
        elif kind == "call":
            yield from _iterate_launches(computations, instruction.get_attribute("to_apply"))
        elif kind == "fusion":
            traffic_bytes = _estimate_fusion_traffic(instruction, computations[instruction.get_attribute("calls")])
            yield Kernel(kind, instruction.get_attribute("op_name"), traffic_bytes)
        elif kind not in OPCODES_WITHOUT_KERNEL and not kind.endswith("-done"):
            if kind == "async":
                *_, root = computations[instruction.get_attribute("calls")].values()
                kind = root.opcode
            operand_bytes = sum(instructions[operand].result_bytes for operand in instruction.operands)
            yield Kernel(
                kind=instruction.get_attribute("custom_call_target") or kind,
                op_name=instruction.get_attribute("op_name"),
                traffic_bytes=instruction.result_bytes + operand_bytes,
            )


def _get_trip_count(loop: Instruction) -> int:
    """Returns the number of iterations, or 1 if the compiler does not know it."""
    match = re.search(r'known_trip_count":\{"n":"(\d+)', loop.arguments)
    return int(match[1]) if match else 1


def _estimate_fusion_traffic(fusion: Instruction, body: Computation) -> int:
    """Returns the bytes read and written, counting only the accessed part of a sliced or updated parameter."""
    uses_by_parameter = _find_parameter_uses(body)
    total = fusion.result_bytes
    for name, parameter in body.items():
        if parameter.opcode != "parameter":
            continue
        uses = uses_by_parameter[name]
        update_sizes = [
            body[user.operands[1]].result_bytes
            for operand_index, user in uses
            if user.opcode == "dynamic-update-slice" and operand_index == 0
        ]
        if update_sizes:  # The update is in place, so only the slice is written, not the whole result.
            total += max(update_sizes) - parameter.result_bytes
        elif all(user.opcode in SLICE_OPCODES for _, user in uses):
            total += min(sum(user.result_bytes for _, user in uses), parameter.result_bytes)
        else:
            total += parameter.result_bytes
    return max(total, 0)


def _find_parameter_uses(body: Computation) -> dict[str, list[tuple[int, Instruction]]]:
    """Returns {parameter name: [(operand index, instruction that uses it)]}, following bitcasts."""
    parameter_by_alias: dict[str, str] = {}
    uses = collections.defaultdict(list)
    for name, instruction in body.items():
        if instruction.opcode in ("parameter", "bitcast"):
            source = instruction.operands[0] if instruction.operands else name
            parameter_by_alias[name] = parameter_by_alias.get(source, name)
            continue
        for operand_index, operand in enumerate(instruction.operands):
            if operand in parameter_by_alias:
                uses[parameter_by_alias[operand]].append((operand_index, instruction))
    return uses
