"""Answers that a spreadsheet has retyped, so that they no longer say what was meant."""

import re

import pyarrow as pa

from calib.storage import Location
from calib.traces.cells import BadCell
from calib.traces.options import FileOptions, note

MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[$€£]?\d[\d.,/ ]*%?")
# What each form may have been. They are told only among numbers, where nobody would type them.
FORMS = {
    r"\([$€£]?\d+(?:[.,]\d{3})*(?:\.\d+)?\)": "may be positive, or negative as accountants write it",
    r"[$€£]?\d[\d.,]*-": "may be a negative number with its sign at the end",
    rf"\d\d?-{MONTH}|{MONTH}-\d\d": "looks like a fraction or a range that a spreadsheet has made a date",
    r"\d\.\d{1,5}E\+(?:1[1-9]|[2-9]\d)": "looks like a long number that a spreadsheet has rounded",
    r"#{3,}": "is what a spreadsheet shows in too narrow a column",
}
ANY_FORM = re.compile("|".join(FORMS))


def check_retyped(name: str, column: pa.Array, source: Location, options: FileOptions) -> pa.Array:
    """Raises BadCell for a gold answer. A model may have written any of these, so its answers get a note."""
    cells = [cell.strip() for cell in column.drop_null().unique().to_pylist() if isinstance(cell, str)]
    odd = list(filter(ANY_FORM.fullmatch, cells))
    numbers = sum(map(bool, map(NUMBER.fullmatch, cells)))
    if odd and numbers and numbers >= 0.6 * (len(cells) - len(odd)):
        cause = f"{odd[0]!r} " + next(cause for form, cause in FORMS.items() if re.fullmatch(form, odd[0]))
        if name == "gold":
            row = next(row for row, cell in enumerate(column.to_pylist()) if cell and cell.strip() == odd[0])
            raise BadCell(row, f"{cause}. Write it plainly, as in -4 or 1/2, in a column formatted as text")
        note(options, f"{source.name}: The {name} {cause}. It is read as it stands.")
    return column
