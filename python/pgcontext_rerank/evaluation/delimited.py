"""Reading CSV and TSV files that have a header, as spreadsheets and other tools save them."""

import csv
import io
import re
from collections.abc import Iterator

from .columns import ColumnLayout
from .files import BadDataset, TextFile

# A spreadsheet may have a title and notes above its header.
MAX_HEADER_LINE = 20
DELIMITERS = "\t,;|"
MAX_HEADER_CHARS = 10_000
# The console puts an apostrophe before cells that look like a formula, a number or a date.
ESCAPE_PREFIX = re.compile(r"^'(?='*(?:[-+=@＝＋－＠]|\d[-+\d.,:/eE]*$))")

#: It is a location in a file, and the cells there by their standard column names.
Record = tuple[str, dict[str, str]]


def rows(file: TextFile, layout: ColumnLayout) -> list[Record] | None:
    """Return the records under the file's header, or None if no header fits the layout."""
    *lines, _ = f"{file.content}\n".split("\n", 2 * MAX_HEADER_LINE)
    data = [line for line in lines if line.strip() and not line.startswith("#")]
    headers = []
    for delimiter in DELIMITERS:
        for skip, line in enumerate(lines[:MAX_HEADER_LINE]):
            titles = line[:MAX_HEADER_CHARS].split(delimiter)
            # A comment may list the columns of a file that has no header.
            is_comment = line.startswith("#") and delimiter not in "".join(data[:1])
            if layout.fits(titles) and not is_comment:
                headers.append((layout.has_sure_key(titles), skip, delimiter))
    if not headers:
        return None
    _, skip, delimiter = max(headers, key=lambda each: each[0])  # A title can resemble a header.
    return list(_records(file, skip, delimiter, layout))


def _records(file: TextFile, skip: int, delimiter: str, layout: ColumnLayout) -> Iterator[Record]:
    (_, titles), *records = _parse(file, skip, delimiter)
    columns = layout.resolve(titles, file.line(skip + 1))
    if not layout.fits(titles):
        raise BadDataset(f"{file.line(skip + 1)}: a quote in the header is out of place")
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
        yield place, {name: ESCAPE_PREFIX.sub("", cells[n].strip()) for name, n in columns.items()}


def _parse(
    file: TextFile, skip: int, delimiter: str, has_quotes: bool = True
) -> list[tuple[str, list[str]]]:
    reader = csv.reader(
        io.StringIO(file.content.split("\n", skip)[-1]),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        records = [(file.line(skip + reader.line_num), cells) for cells in reader]
    except csv.Error:
        records = None
    # Most programs write TSV unquoted, where two stray quotes would merge several lines.
    if delimiter == "\t" and has_quotes and (records is None or _has_merged_lines(records)):
        return _parse(file, skip, delimiter, has_quotes=False)
    if records is None:
        raise BadDataset(
            f"{file.path}, by line {skip + reader.line_num}: a quote is out of place or never "
            "closed, or a cell is far too long"
        )
    return records


def _has_merged_lines(records: list[tuple[str, list[str]]]) -> bool:
    return any("\n" in cell and "\t" in cell for _, cells in records for cell in cells)
