"""Parameters: their values, their dimensions and labels, and their attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from spdsl.base.arrays import Labels, Matrix, dense
from spdsl.base.errors import DataError, ModelError, Span
from spdsl.data.cells import Fits
from spdsl.data.layout import MORE_HEADER
from spdsl.data.read import as_table, is_path, read_table, split_member
from spdsl.data.symmetry import require_semidefinite, symmetrised
from spdsl.data.table import Table, alignment, refuse_partial_match
from spdsl.model import algebra, text
from spdsl.model.arguments import data_of, whole_scalars
from spdsl.model.expressions import Binder
from spdsl.model.nodes import Chain, Node, Transposed, describe
from spdsl.model.values import factor_of
from spdsl.syntax import tree


@dataclass(eq=False)
class Inputs:
    """Where values come from: the caller's data, else the model's own defaults and files."""

    data: dict[str, Any]  # each value is replaced by its table, a copy, when first used
    folder: Path
    files: dict[str, tuple[str, Table]] = field(default_factory=dict)  # each parameter's file, as it was read

    checked: dict[str, tuple[Table, Node]] = field(default_factory=dict)  # those whose attributes are known to hold

    def changed(self, data: Mapping[str, Any]) -> "Inputs":
        """The same inputs but for these. Nothing else is read again."""
        return Inputs(
            {**self.data, **data},
            self.folder,
            {name: file for name, file in self.files.items() if name not in data},
            dict(self.checked),
        )


class Parameters:
    def __init__(self, binder: Binder, inputs: Inputs) -> None:
        self.binder, self.inputs = binder, inputs
        self.labels: dict[str, tuple[tuple[str, ...], str]] = {}  # a dimension's labels, and who gave them
        # So that a file which feeds several parameters is read once.
        self._with_header: dict[tuple[str, bool | None], Table] = {}
        self.notes: list[str] = []
        self._numbered: dict[str, str] = {}  # dimensions that some input has with pandas's default index

    def bind(self, param: tree.Param) -> Node:
        try:
            return self._numbers_or_text(param)
        except DataError as error:
            error.span = error.span or param.span
            raise

    def _numbers_or_text(self, param: tree.Param) -> Node:
        name, texts = param.declared.name, self.binder.texts
        try:
            return self._bind(param)
        except (DataError, ModelError) as fault:
            if param.attributes or not (found := text.cells_of(param, self.inputs.data.get(name), self._table)):
                raise
            fault.span, texts.faults[name] = fault.span or param.span, fault
        cells, table = found
        text.require_present(cells, name)
        node = algebra.constant(texts.numbered(cells)[:, None], param.span, (table.rows if table else None, None))
        return self._aligned(
            self._with_row_numbers(self._shaped(node, param.declared), param.declared, table), param.declared
        )

    def _bind(self, param: tree.Param) -> Node:
        name, origin, span = param.declared.name, param.origin, param.span
        attributes = {attribute.name for attribute in param.attributes}
        default = None if origin is None or isinstance(origin, tree.File) else origin
        table = None
        if name in self.inputs.data or default is None:
            table = self._table(param)
            if not (isinstance(origin, tree.File) and origin.columns):
                table, notes = table.without_text()
                self.notes += notes
            self.notes += [f"{table.name}, {note}" for note in table.notes if note.endswith(MORE_HEADER)]
            if (
                not param.declared.dimensions
                and table.values.shape != (1, 1)
                and isinstance(default, tree.Number | None)
            ):
                hint = f"declare its shape, as in param {name}[m, n]"
                raise DataError(
                    (
                        f"{name} is declared a scalar, but its data is "
                        f"{describe((1, table.values.shape[0], table.values.shape[1]))}"
                    ),
                    span,
                    hint,
                )
            node: Node = algebra.constant(table.numbers("partial" in attributes), span, (table.rows, table.columns))
        else:
            node = self.binder.bind(default)
            if not node.constant:
                raise ModelError(f"the value of {name} depends on an unknown", default.span, "name it with `let`")
            if not _is_gram(node):
                values = factor_of(node)
                Table(name, values[0] if values.ndim == 3 else values).numbers("partial" in attributes)
        node = self._aligned(
            self._with_row_numbers(self._shaped(node, param.declared), param.declared, table), param.declared
        )
        # Checking that a matrix is semidefinite costs more than all the rest, so it is done once for a sweep.
        earlier = self.inputs.checked.get(name)
        if earlier and earlier[0] is table and earlier[1].labels == node.labels and earlier[1].shape == node.shape:
            return earlier[1]
        node = _with_attributes(node, param)
        if table:
            self.inputs.checked[name] = table, node
        node.matrix = len(param.declared.dimensions) == 2
        return node

    def _table(self, param: tree.Param) -> Table:
        name, file = param.declared.name, param.origin if isinstance(param.origin, tree.File) else None
        if name in self.inputs.data:
            source = self.inputs.data[name]
        elif file:
            source = self.inputs.folder / file.path.replace("\\", "/")
        else:
            raise DataError(
                f"{name} has no value", param.span, f"give one with --data {name}=..., or `= ...` in the model"
            )
        picks = [item.value for item in (*file.columns, *file.exclude)] + [w.column for w in file.where] if file else []
        if not is_path(source):
            table = self.inputs.data[name] = source if isinstance(source, Table) else as_table(source, name)
            return self._selected_in_memory(table, file) if file and picks else table
        header = file.header if file else None
        if name not in self.inputs.files:
            try:
                earlier = self._with_header.get((str(source), header)) if header or picks else None
                table = earlier or read_table(source, header, self._fits(param.declared), name, named=bool(picks))
            except DataError as error:
                error.span = file.span if file and name not in self.inputs.data else None
                raise
            if (header or picks) and not str(source).lower().endswith((".xlsx", ".xlsm", ".npz", ".mat")):
                self._with_header[str(source), header] = table
            self.inputs.files[name] = str(split_member(source)[0]), table
        table = self.inputs.files[name][1]
        return self._selected(table, file) if file else table

    def _selected_in_memory(self, table: Table, file: tree.File) -> Table:
        """A DataFrame may have had its columns chosen already. Whether its rows were, nothing shows."""
        if not table.is_frame and not all(table.has(where.column) for where in file.where):
            self.notes.append(f"{table.name} is given with no named columns, so `where` is not applied to it")
            return table
        for where in file.where:
            if not table.has(where.column):
                hint = "add the column; or, if its rows are chosen already, pass an array: frame.to_numpy()"
                message = f'the DataFrame for {table.name} has no column "{where.column}", which `where` needs'
                raise DataError(message, where.span, hint)
        columns = file.columns if any(table.has(item.value) for item in file.columns) else ()
        exclude = tuple(item for item in file.exclude if table.has(item.value))
        if file.columns and not columns and table.is_frame:
            self.notes.append(
                f"the DataFrame for {table.name} has none of the `columns` named, so all its own are used"
            )
        return self._selected(table, replace(file, columns=columns, exclude=exclude))

    def _selected(self, table: Table, file: tree.File) -> Table:
        place: Span = file.span
        try:
            for where in file.where:
                place = where.span
                table = table.where(where.column, where.relation, self._cell_value(where.value))
            for item in (*file.columns, *file.exclude):
                place = item.span
                if not table.has(item.value):
                    table.position(item.value)
            columns, exclude = ([item.value for item in listed] for listed in (file.columns, file.exclude))
            return table.pick(table.kept(columns, exclude)) if columns or exclude else table
        except DataError as error:
            error.span = error.span or place
            raise

    def _cell_value(self, syntax: tree.Syntax) -> float | str:
        if isinstance(syntax, tree.String):
            return syntax.value
        if (values := data_of(self.binder.bind(syntax), "the value")).size != 1:
            raise ModelError("a column is compared with one number or one text", syntax.span)
        return float(values.item())

    def _expected(self, dimension: tree.Syntax) -> int | None:
        """A dimension's size; None if this is the first use of its name."""
        if isinstance(dimension, tree.Name) and dimension.name not in self.binder.names:
            return None
        return int(whole_scalars(self.binder.bind(dimension), "a dimension", least=1)[0])

    def _fits(self, declared: tree.Declared) -> Fits:
        keys = [dimension.span.text for dimension in declared.dimensions]
        fresh = {key for key in keys if key.isidentifier() and key not in self.binder.names}
        sizes = [
            None if any(name in key for name in fresh) else self._expected(d)
            for key, d in zip(keys, declared.dimensions, strict=True)
        ]

        def fits(rows: int, columns: int) -> bool:
            if len(sizes) < 2:
                return min(rows, columns) == 1 and (sizes or [1])[0] in (None, rows * columns)
            return sizes[0] in (None, rows) and sizes[1] in (None, columns) and (keys[0] != keys[1] or rows == columns)

        return fits

    def _shaped(self, node: Node, declared: tree.Declared) -> Node:
        name, dimensions = declared.name, declared.dimensions
        if len(dimensions) == 1:
            if not node.is_vector:
                raise DataError(f"{name} is declared a vector, but its data is {describe(node.shape)}")
            node = node if node.shape[2] == 1 else algebra.transpose(node, node.span)
        for axis, dimension in enumerate(dimensions):
            size, expected = node.shape[axis + 1], self._expected(dimension)
            if expected is None:
                assert isinstance(dimension, tree.Name)
                self.binder.names[dimension.name] = algebra.constant(size, dimension.span)
            elif expected != size:
                what = "entries" if len(dimensions) == 1 else ("rows", "columns")[axis]
                source = self.binder.names.get(dimension.span.text)
                hint = f"{dimension.span.text} gets its value on line {source.span.line}" if source else None
                should = f"{dimension.span.text} is {expected}" if source else f"{expected} are declared"
                raise DataError(f"{name} has {size} {what}, but {should}", dimension.span, hint)
        return node

    def _with_row_numbers(self, node: Node, declared: tree.Declared, table: Table | None) -> Node:
        """pandas's default index counts as labels just when another input holds the same numbers in another order."""
        if not declared.dimensions or not isinstance(dimension := declared.dimensions[0], tree.Name):
            return node
        numbered, name = bool(table and table.numbered), dimension.name
        other = self.labels.get(name, ((), ""))[0] if numbered else node.labels[0] if name in self._numbered else None
        if numbered:
            self._numbered.setdefault(name, declared.name)
        if other and set(other) == set(numbers := tuple(map(str, range(node.shape[1])))):
            self.labels.setdefault(name, (numbers, self._numbered[name]))
            if numbered:
                node = node.mentioned(node.span)
                node.labels = numbers, node.labels[1]
        return node

    def _aligned(self, node: Node, declared: tree.Declared) -> Node:
        """Reorder each axis to its dimension's labels, or give the dimension this axis's labels."""
        for axis, dimension in reversed(list(enumerate(declared.dimensions))):
            if not isinstance(dimension, tree.Name) or not (own := node.labels[axis]):
                continue
            wanted, owner = self.labels.setdefault(dimension.name, (own, declared.name))
            order = alignment(own, wanted)
            if order is None:
                pair = f"the rows and columns of {owner}" if owner == declared.name else f"{declared.name} and {owner}"
                refuse_partial_match(own, wanted, pair)
                self.notes.append(f"{pair} label {dimension.name} differently, so they are matched by position")
            elif order != sorted(order):
                values = factor_of(node)
                values = values[0] if values.ndim == 3 else values
                # With labels on one side only, both sides of a square matrix are in the same order.
                both = (
                    len(declared.dimensions) == 2
                    and len({d.span.text for d in declared.dimensions}) == 1
                    and not node.labels[1 - axis]
                )
                values = values[order] if axis == 0 or both else values
                node = algebra.constant(values[:, order] if axis == 1 or both else values, node.span, node.labels)
        rows, columns = self.labels_of(declared)
        node = node.mentioned(declared.span)
        node.labels = rows or node.labels[0], columns or node.labels[1]
        return node

    def labels_of(self, declared: tree.Declared) -> tuple[Labels, Labels]:
        names = [dimension.name if isinstance(dimension, tree.Name) else "" for dimension in declared.dimensions]
        rows, columns = (self.labels[name][0] if name in self.labels else None for name in [*names, "", ""][:2])
        return rows, columns


def _is_gram(node: Node) -> bool:
    """Whether this is F' * F with finite F, which is semidefinite and need not be formed."""
    if not (isinstance(node, Chain) and len(node.operands) == 2 and isinstance(node.operands[0], Transposed)):
        return False
    factor = node.operands[1]
    return node.operands[0].operands[0] is factor and bool(np.isfinite(dense(factor_of(factor))).all())


def _with_attributes(node: Node, param: tree.Param) -> Node:
    name = param.declared.name
    for attribute in param.attributes:
        kind = attribute.name
        if kind == "partial" or (kind in ("symmetric", "psd") and _is_gram(node)):
            continue
        values: Matrix = factor_of(node)
        values = values[0] if values.ndim == 3 else values
        if kind in ("symmetric", "psd"):
            if node.shape[1] != node.shape[2]:
                raise DataError(f"{name} is declared {kind}, but it is {describe(node.shape)}", attribute.span)
            if isinstance(values, np.ndarray) or kind == "psd" or (values != values.T).nnz:
                values = symmetrised(data_of(node, name)[0], name)
                if kind == "psd" and not np.isnan(values).any():
                    require_semidefinite(values, name)
                node = algebra.constant(values, node.span, node.labels)
            continue
        entries = values if isinstance(values, np.ndarray) else values.data
        wrong = {
            "nonneg": entries < 0,
            "integer": np.abs(entries - entries.round()) > 1e-9,
            "binary": entries * (entries - 1) != 0,
        }
        if (bad := wrong[kind] & ~np.isnan(entries)).any():
            verb = "is" if node.is_scalar else "holds"
            raise DataError(f"{name} is declared {kind}, but {verb} {entries[bad][0]:g}", attribute.span)
    return node
