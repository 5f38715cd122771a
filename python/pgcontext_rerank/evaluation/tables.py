"""Reading CSV and TSV under a header, as spreadsheets and other tools save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

from .columns import Layout
from .files import BadDataset, File

# A spreadsheet may have a title and notes above its header.
ROWS_BEFORE_HEADER = 20
DELIMITERS = "\t,;|"
LONGEST_HEADER = 10_000
# The console puts an apostrophe before what a spreadsheet would run, or take for a number or a date.
GUARD = re.compile(r"^'(?='*(?:[-+=@＝＋－＠]|\d[-+\d.,:/eE]*$))")

#: Where it is in its file, and its cells by their usual titles.
Row = tuple[str, dict[str, str]]


def rows(file: File, layout: Layout) -> list[Row] | None:
    """Those under the first header that fits, if there is one."""
    *lines, _ = f"{file.content}\n".split("\n", 2 * ROWS_BEFORE_HEADER)
    data = [line for line in lines if line.strip() and not line.startswith("#")]
    headers = []
    for delimiter, (above, line) in itertools.product(
        DELIMITERS, enumerate(lines[:ROWS_BEFORE_HEADER])
    ):
        titles = line[:LONGEST_HEADER].split(delimiter)
        # A comment may list the columns of a file that has no header.
        is_comment = line.startswith("#") and delimiter not in "".join(data[:1])
        if layout.fits(titles) and not is_comment:
            headers.append((layout.has_sure_key(titles), above, delimiter))
    if not headers:
        return None
    _, above, delimiter = max(headers, key=lambda each: each[0])  # A title may look like one.
    return list(_under_header(file, above, delimiter, layout))


def _under_header(file: File, above: int, delimiter: str, layout: Layout) -> Iterator[Row]:
    (_, titles), *records = _records(file, above, delimiter)
    columns = layout.settle(titles, file.line(above + 1))
    if not layout.fits(titles):
        raise BadDataset(f"{file.line(above + 1)}: a quote in the header is out of place")
    may_hold_tabs = delimiter == "\t" and columns.get("query") == len(titles) - 1
    for place, cells in records:
        is_comment = len(cells) == 1 and cells[0].startswith("#")
        if is_comment or cells == titles or not "".join(cells).strip():
            continue
        if may_hold_tabs:
            cells[len(titles) - 1 :] = [" ".join(cells[len(titles) - 1 :])]
        if "".join(cells[len(titles) :]).strip():
            raise BadDataset(
                f"{place}: it has more cells than the header; quote text that holds a delimiter"
            )
        cells += [""] * (len(titles) - len(cells))
        yield place, {name: GUARD.sub("", cells[n].strip()) for name, n in columns.items()}


def _records(
    file: File, above: int, delimiter: str, has_quotes: bool = True
) -> list[tuple[str, list[str]]]:
    reader = csv.reader(
        io.StringIO(file.content.split("\n", above)[-1]),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        records = [(file.line(above + reader.line_num), cells) for cells in reader]
    except csv.Error:
        records = None
    # Most programs write TSV with no quoting, and then two stray quotes would swallow lines.
    if delimiter == "\t" and has_quotes and (records is None or _has_swallowed_a_line(records)):
        return _records(file, above, delimiter, has_quotes=False)
    if records is None:
        raise BadDataset(
            f"{file.path}, by line {above + reader.line_num}: a quote is out of place or never "
            "closed, or a cell is far too long"
        )
    return records


def _has_swallowed_a_line(records: list[tuple[str, list[str]]]) -> bool:
    return any("\n" in cell and "\t" in cell for _, cells in records for cell in cells)
