"""A finished table with its footnote, as a Word, Excel, LaTeX, HTML, Markdown or CSV file."""

from __future__ import annotations

from collections.abc import Callable
from io import BytesIO
from os import PathLike, fspath
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

from clogit.errors import DataError, import_extra
from clogit.io.export import InertFrame
from clogit.io.paths import write_atomically
from clogit.messages import one_line
from clogit.report.tables import TextTable, in_notebook, markdown_text, noted_table, page

Destination: TypeAlias = str | PathLike[str] | IO[str] | None

_WIDEST = 32  # characters in a column of Word or Excel, beyond which its cells wrap
_LONGEST_TITLE = 255  # that a Word file's properties take
_PADDING = 3  # characters
_POINTS_A_CHARACTER = 5  # at the 9 points of a table in Word


class Document(NamedTuple):
    """What every format is written from. All of it is text, and stays text."""

    title: str
    table: TextTable
    footnote: str

    def markdown(self) -> str:
        return f"{self.table.as_markdown()}\n" + (f"\n{markdown_text(self.footnote)}\n" if self.footnote else "")

    def latex(self) -> str:
        return self.table.as_latex(self.footnote) + "\n"

    def html(self) -> str:
        return page(self.title, noted_table(self.table, self.footnote))

    def fragment(self) -> str:
        """For a notebook. The footnote is inside the table, since Quarto keeps only that for Word."""
        return in_notebook([self.table.as_html(self.footnote)])

    def csv(self) -> str:
        """The footnote is the last row."""
        header, rows = self.table.header, list(self.table.rows)
        rows += [(one_line(self.footnote), *[""] * len(header[1:]))] * bool(self.footnote)
        return str(InertFrame(rows, columns=list(header)).to_csv(index=False, lineterminator="\n"))

    def word(self) -> bytes:
        docx = _import_writer(".docx")
        document, points = docx.Document(), docx.shared.Pt
        document.core_properties.title, document.core_properties.author = one_line(self.title)[:_LONGEST_TITLE], ""
        document.core_properties.comments = ""
        style = document.styles["Normal"]
        style.font.name, style.font.size = "Times New Roman", points(9)
        style.paragraph_format.space_before = style.paragraph_format.space_after = points(1.5)
        widths, section = [size * _POINTS_A_CHARACTER for size in self._widths()], document.sections[0]
        section.left_margin = section.right_margin = points(54)
        if sum(widths) > section.page_width.pt - 2 * section.left_margin.pt:
            section.orientation = docx.enum.section.WD_ORIENT.LANDSCAPE
            section.page_width, section.page_height = section.page_height, section.page_width
        shrink = min(1, (section.page_width.pt - 2 * section.left_margin.pt) / sum(widths))
        table, sides = document.add_table(0, len(widths)), docx.enum.text.WD_ALIGN_PARAGRAPH
        table.autofit = False
        for column, width in zip(table.columns, widths, strict=True):
            column.width = points(width * shrink)

        def element(text: str) -> Any:  # python-docx has no call for borders or for a header that repeats
            return docx.oxml.parse_xml(text.format(w=docx.oxml.ns.nsdecls("w")))

        for number, line in enumerate([self.table.header, *self.table.rows]):
            row, rules = (
                table.add_row(),
                "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side in self._rules(number)),
            )
            if not number:
                row._tr.get_or_add_trPr().append(element("<w:tblHeader {w}/>"))
            for cell, text, is_text in zip(row.cells, line, self.table.is_text, strict=True):
                cell.paragraphs[0].add_run(text).bold = not number
                cell.paragraphs[0].alignment = sides.LEFT if is_text else sides.RIGHT
                if rules:
                    cell._tc.get_or_add_tcPr().append(element(f"<w:tcBorders {{w}}>{rules}</w:tcBorders>"))
        document.add_paragraph().add_run(one_line(self.footnote)).font.size = points(8)
        return _saved(document)

    def excel(self) -> bytes:
        openpyxl = _import_writer(".xlsx")
        book, styles, widths = openpyxl.Workbook(), openpyxl.styles, self._widths()
        sheet, lines = book.active, [self.table.header, *self.table.rows]
        sheet.title, book.properties.creator, sheet.sheet_view.showGridLines = "Table", None, False
        sheet.sheet_properties.pageSetUpPr.fitToPage, sheet.page_setup.fitToHeight = True, 0

        def write(row: int, column: int, text: str, side: str) -> Any:
            cell = sheet.cell(row + 1, column + 1, text or None)
            if text:  # or openpyxl takes "=1+1" for a formula, and so does Excel once the cell is edited
                cell.data_type, cell.quotePrefix = "s", True
            cell.alignment = styles.Alignment(horizontal=side, vertical="top", wrap_text=True)
            return cell

        for number, line in enumerate(lines):
            for column, (text, is_text) in enumerate(zip(line, self.table.is_text, strict=True)):
                cell = write(number, column, text, "left" if is_text else "right")
                cell.font = styles.Font(name="Calibri", size=11, bold=not number)
                cell.border = styles.Border(**{side: styles.Side("thin") for side in self._rules(number)})
        for column, width in enumerate(widths, 1):
            sheet.column_dimensions[openpyxl.utils.get_column_letter(column)].width = width
        if self.footnote:
            row = write(len(lines), 0, one_line(self.footnote), "left").row
            sheet.merge_cells(start_row=row, end_row=row, start_column=1, end_column=len(widths))
            # Excel does not fit a merged cell's height to its text. A line is 15 points.
            sheet.row_dimensions[row].height = 15 * (2 + len(self.footnote) // sum(widths))
        return _saved(book)

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically(path, _WRITERS[document_format(path)](self))

    def _widths(self) -> list[int]:
        columns = zip(self.table.header, *self.table.rows, strict=True)
        return [min(max(map(len, column)), _WIDEST) + _PADDING for column in columns]

    def _rules(self, line: int) -> list[str]:
        """The sides on which a line has a rule. The header is line 0."""
        is_last = line in (*self.table.breaks, len(self.table.rows))
        return ["top"] * (line == 0) + ["bottom"] * is_last


_WRITERS: dict[str, Callable[[Document], str | bytes]] = {
    ".docx": Document.word,
    ".xlsx": Document.excel,
    ".md": Document.markdown,
    ".tex": Document.latex,
    ".html": Document.html,
    ".csv": Document.csv,
}
_LIBRARIES = {".docx": "docx", ".xlsx": "openpyxl"}


def document_format(path: str | PathLike[str]) -> str:
    """Return the suffix that names the format. Call it before any work is done: it refuses what cannot be saved."""
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise DataError(
            f"Cannot write the table to {fspath(path)}. End the name in .docx, .xlsx, .md, .tex, .html or .csv."
        )
    if suffix in _LIBRARIES:
        _import_writer(suffix)
    return suffix


def _import_writer(suffix: str) -> Any:
    return import_extra(_LIBRARIES[suffix], "tables", f"Writing a {suffix} file")


def _saved(document: Any) -> bytes:
    stream = BytesIO()
    document.save(stream)
    return stream.getvalue()


def deliver(text: str, destination: Destination) -> str | None:
    """Write to a path or a stream or, with neither, return the text."""
    if destination is None:
        return text
    if isinstance(destination, str | PathLike):
        write_atomically(destination, text)
    else:
        destination.write(text)
    return None
