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
# The console puts an apostrophe before what a spreadsheet would run, or would turn into a number.
GUARD = re.compile(r"^'(?='*(?:[-+=@＝＋－＠]|\d+$))")

#: Where it is in its file, and its cells by their usual titles.
Row = tuple[str, dict[str, str]]


def rows(file: File, layout: Layout) -> list[Row] | None:
    """Those under the first header that fits, if there is one."""
    lines = file.content.split("\n", ROWS_BEFORE_HEADER + 1)
    above_headers = range(min(len(lines), ROWS_BEFORE_HEADER))
    for delimiter, above in itertools.product(DELIMITERS, above_headers):
        titles = lines[above][:LONGEST_HEADER].split(delimiter)
        # A comment may list the columns of a file that has no header.
        is_comment = lines[above].startswith("#") and delimiter not in "".join(
            lines[above + 1 :][:1]
        )
        if layout.fits(titles) and not is_comment:
            return list(_under_header(file, above, delimiter, layout))
    return None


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
        return [(file.line(above + reader.line_num), cells) for cells in reader]
    except csv.Error:
        if delimiter == "\t" and has_quotes:  # Most programs write TSV with no quoting.
            return _records(file, above, delimiter, has_quotes=False)
        raise BadDataset(
            f"{file.path}, by line {above + reader.line_num}: a quote is out of place or never closed"
        ) from None
