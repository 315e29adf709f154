"""The syntax tree: what the user wrote, and where."""

from dataclasses import dataclass

from spdsl.base.errors import Span


@dataclass(frozen=True, slots=True)
class Syntax:
    span: Span


@dataclass(frozen=True, slots=True)
class Number(Syntax):
    """A literal; `?` is NaN."""

    value: float


@dataclass(frozen=True, slots=True)
class String(Syntax):
    value: str


@dataclass(frozen=True, slots=True)
class Name(Syntax):
    name: str


@dataclass(frozen=True, slots=True)
class Addition(Syntax):
    """Signed terms, held flat so that nothing recurses on their number."""

    terms: tuple[Syntax, ...]
    signs: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Product(Syntax):
    factors: tuple[Syntax, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Exponentiation(Syntax):
    base: Syntax
    exponent: Syntax
    entrywise: bool


@dataclass(frozen=True, slots=True)
class Transpose(Syntax):
    operand: Syntax


@dataclass(frozen=True, slots=True)
class Range(Syntax):
    first: Syntax
    last: Syntax


@dataclass(frozen=True, slots=True)
class Everything(Syntax):
    """The index `:`."""


@dataclass(frozen=True, slots=True)
class Index(Syntax):
    operand: Syntax
    indices: tuple[Syntax, ...]


@dataclass(frozen=True, slots=True)
class Loop(Syntax):
    name: str
    values: Syntax  # a range, or a vector
    condition: "Condition | None"


@dataclass(frozen=True, slots=True)
class Call(Syntax):
    function: str
    arguments: tuple[Syntax, ...]
    loops: tuple[Loop, ...] = ()


@dataclass(frozen=True, slots=True)
class Norm(Syntax):
    operand: Syntax
    kind: str


@dataclass(frozen=True, slots=True)
class Concatenation(Syntax):
    rows: tuple[tuple[Syntax, ...], ...]


@dataclass(frozen=True, slots=True)
class Declared(Syntax):
    name: str
    dimensions: tuple[Syntax, ...]


@dataclass(frozen=True, slots=True)
class Where(Syntax):
    column: str
    relation: str
    value: Syntax


@dataclass(frozen=True, slots=True)
class File(Syntax):
    path: str
    header: bool | None
    columns: tuple[String, ...]
    exclude: tuple[String, ...]
    where: tuple[Where, ...]


@dataclass(frozen=True, slots=True)
class Param(Syntax):
    declared: Declared
    attributes: tuple[Name, ...]
    origin: Syntax | None


@dataclass(frozen=True, slots=True)
class Var(Syntax):
    declared: tuple[Declared, ...]
    attributes: tuple[Name, ...]


@dataclass(frozen=True, slots=True)
class Let(Syntax):
    name: str
    value: Syntax


@dataclass(frozen=True, slots=True)
class Objective(Syntax):
    sense: str
    value: Syntax


@dataclass(frozen=True, slots=True)
class SubjectTo(Syntax):
    first: "ConstraintStatement | None"


@dataclass(frozen=True, slots=True)
class Relation(Syntax):
    sides: tuple[Syntax, ...]
    relations: tuple[Name, ...]


@dataclass(frozen=True, slots=True)
class Junction(Syntax):
    """Conditions joined by `and`, or else by `or`."""

    parts: tuple["Condition", ...]
    needs_all: bool


Condition = Relation | Junction


@dataclass(frozen=True, slots=True)
class Implication(Syntax):
    condition: Condition
    consequence: Condition


@dataclass(frozen=True, slots=True)
class Membership(Syntax):
    operand: Syntax
    values: tuple[Syntax, ...] | Range


@dataclass(frozen=True, slots=True)
class ConstraintStatement(Syntax):
    name: str | None
    body: Condition | Implication | Membership
    loops: tuple[Loop, ...]
