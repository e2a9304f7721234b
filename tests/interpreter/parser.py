"""From PTX text to one flat list of instructions, with names resolved and calls inlined."""

import re
from collections import ChainMap
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from tests.interpreter.faults import UnknownInstruction

_NOISE = re.compile(r"//[^\n]*|/\*.*?\*/|^\s*\.(?:loc|file)\s[^\n]*", re.S | re.M)
_FUNCTION = re.compile(
    r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])"
)
_STATEMENT = re.compile(r"\s*([{}]|[\w$]+:(?!:)|[^;]+;)")
_VARIABLE = re.compile(
    r"\.(global|const|shared|local|param)\s+(?:\.align\s+(\d+)\s+)?\.([a-z]\d+)\s+"
    r"(?:\.ptr\s*(?:\.\w+\s*)*(?:\d+\s+)?)?([\w$]+)((?:\[\d*\])*)\s*(?:=([^;]*))?"
)
_INSTRUCTION = re.compile(r"(?:@(!?[\w%$]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s]+")
_NUMBERED = re.compile(r"(.*?)(\d+)")


@dataclass(eq=False, slots=True)
class Register:
    size: int


@dataclass(eq=False)
class Variable:
    """`address` is given when the kernel is loaded. Dynamic shared memory has size 0."""

    space: str
    element: str
    size: int
    alignment: int
    initial: list[str]
    address: int = 0


@dataclass(eq=False)
class Label:
    position: int = -1


class Address(NamedTuple):
    base: Any
    offset: int


class TensorAddress(NamedTuple):
    base: Any
    corner: list[Any]


class Negated(NamedTuple):
    predicate: Register


class Instruction(NamedTuple):
    """An operand is one of the classes above, a list of them, or the text of a literal."""

    text: str
    opcode: str
    modifiers: list[str]
    guard: Register | Negated | None
    operands: list[Any]


class _Function(NamedTuple):
    results: str
    parameters: str
    statements: list[str]


@dataclass
class Kernel:
    """`specific` code, such as sm_90a's, runs on no later architecture."""

    target: int
    specific: bool
    max_threads: int
    blocks_per_sm: int
    parameters: list[Variable] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)


def mentioned(operands):
    """The registers and labels among some operands."""
    for operand in operands:
        if isinstance(operand, list | tuple):
            yield from mentioned(operand)
        elif isinstance(operand, Register | Label):
            yield operand


def _declarations(text):
    for space, alignment, element, name, extents, initial in _VARIABLE.findall(text):
        width = int(element[1:]) // 8
        count = prod(int(extent or 0) for extent in re.findall(r"\[(\d*)\]", extents))
        values = re.findall(r"[^\s,{}]+", initial)
        yield name, Variable(space, element, width * count, int(alignment or width), values)


def _body(text, start):
    """The statements of the braces that open at `start`, and where they close."""
    statements, depth = [], 0
    for match in _STATEMENT.finditer(text, start):
        statements.append(match[1].rstrip("; \t\n"))
        depth += (match[1] == "{") - (match[1] == "}")
        if depth == 0:
            return statements, match.end()
    raise UnknownInstruction("a function's braces do not close")


def _labels(statements, opening):
    """The labels of the scope that opens at this statement, which may be used before they come."""
    depth = 0
    for position in range(opening, len(statements)):
        statement = statements[position]
        depth += (statement == "{") - (statement == "}")
        if depth == 0:
            return
        if depth == 1 and statement.endswith(":"):
            yield statement[:-1], Label()


def _operand(text, scope):
    if text in scope.maps[0]:
        return scope.maps[0][text]
    if text[0] in "{(" or "|" in text:
        return [_operand(part, scope) for part in re.findall(r"[^\s,|{}()]+", text)]
    if text[0] == "[" and "," in text:
        return TensorAddress(*(_operand(each, scope) for each in _OPERAND.findall(text[1:-1])))
    if text[0] == "[":
        base, _, offset = text[1:-1].partition("+")
        return Address(_operand(base.strip(), scope), int(offset or "0", 0))
    if text[0] == "!":
        return Negated(_operand(text[1:], scope))
    numbered = _NUMBERED.fullmatch(text)
    family = numbered and f"{numbered[1]}<>"
    for names in scope.maps:
        if text in names:
            return names[text]
        if family in names:
            return names.setdefault(text, Register(names[family]))
    return text


def _declare_registers(statement, scope):
    kind, names = re.fullmatch(r"\.reg\s*\.(\w+)\s+(.*)", statement, re.S).groups()
    size = 1 if kind == "pred" else prod(map(int, re.findall(r"\d+", kind))) // 8
    for name in re.findall(r"[^\s,]+", names):
        prefix, numbered, _ = name.partition("<")
        scope[f"{prefix}<>" if numbered else name] = size if numbered else Register(size)


def _inline(kernel, functions, statements, scope, exit_label=None):
    module = scope.maps[-1]
    for position, statement in enumerate(statements):
        if statement == "{":
            scope = scope.new_child(dict(_labels(statements, position)))
        elif statement == "}":
            scope = scope.parents
        elif statement.endswith(":"):
            scope[statement[:-1]].position = len(kernel.instructions)
        elif statement.startswith(".reg"):
            _declare_registers(statement, scope)
        elif declared := statement.startswith(".") and dict(_declarations(statement)):
            scope.update(declared)
            kernel.variables += declared.values()
        elif not statement.startswith(".pragma"):
            guard, name, rest = _INSTRUCTION.fullmatch(statement).groups()
            opcode, *modifiers = name.split(".")
            operands = [_operand(each, scope) for each in _OPERAND.findall(rest)]
            if opcode == "call" and "__assertfail" in operands:
                opcode, modifiers, operands = "trap", [], []
            if opcode == "call" and not guard:
                _inline_call(kernel, functions, operands, module)
                continue
            if opcode == "ret" and exit_label:
                opcode, operands = "bra", [exit_label]
            guard = guard and _operand(guard, scope)
            kernel.instructions.append(Instruction(statement, opcode, modifiers, guard, operands))


def _inline_call(kernel, functions, operands, module):
    (name,) = (operand for operand in operands if isinstance(operand, str))
    if name not in functions:
        raise UnknownInstruction(f"a call to {name}, which the module does not define")
    callee, exit_label = functions[name], Label()
    formal = [name for name, _ in _declarations(f"{callee.results}, {callee.parameters}")]
    actual = [each for operand in operands if isinstance(operand, list) for each in operand]
    scope = ChainMap(dict(zip(formal, actual, strict=True)), module)
    _inline(kernel, functions, callee.statements, scope, exit_label)
    exit_label.position = len(kernel.instructions)


def parse(ptx, entry):
    text = _NOISE.sub("", ptx)
    functions, directives, module, position = {}, {}, {}, 0
    while header := _FUNCTION.search(text, position):
        module.update(_declarations(text[position : header.start()]))
        _, results, name, parameters, directives[name], opening = header.groups("")
        position = header.end()
        if opening == "{":
            statements, position = _body(text, position - 1)
            functions[name] = _Function(results, parameters, statements)
    bound = re.search(r"\.(?:max|req)ntid\s+(\d+)", directives[entry])
    together = re.search(r"\.minnctapersm\s+(\d+)", directives[entry])
    target, suffix = re.search(r"\.target\s+sm_(\d+)(a?)", text).groups()
    parameters = dict(_declarations(functions[entry].parameters))
    kernel = Kernel(
        target=int(target),
        specific=bool(suffix),
        max_threads=int(bound[1]) if bound else 1024,
        blocks_per_sm=int(together[1]) if together else 1,
        parameters=list(parameters.values()),
        variables=list(module.values()),
    )
    for parameter in kernel.parameters:
        parameter.space = "argument"  # one copy for the launch, unlike a call's parameters
    _inline(kernel, functions, functions[entry].statements, ChainMap(parameters, module))
    return kernel
