"""The dialect of delimited text, and the regular expressions that describe its fields."""

import re
from dataclasses import dataclass

from dataset_platform.readers.text_file import LINE_END

DELIMITERS = ("\t", ",", ";", "|")
"""Those that are detected, in order of preference."""


@dataclass(frozen=True)
class CsvDialect:
    """How a file separates and quotes its fields. An empty `quote` or `escape` means that there is none."""

    delimiter: str
    quote: str
    escape: str
    multiline: bool

    def close_quotes_at_line_ends(self, text: str) -> str:
        """Without `multiline`, a quote that is still open closes where its line ends."""
        if self.multiline or not self.quote or self.quote not in text:
            return text
        open_at_line_end = f"(?<![^\r\n]){self.open_record}(?=[\r\n])"
        return re.sub(open_at_line_end, lambda match: match[0] + self.quote, text)

    def keep_lone_escapes(self, text: str) -> str:
        r"""Double each escape character that escapes nothing, so that the backslash of `C:\temp` survives parsing."""
        if not self.escape:
            return text
        escape = re.escape(self.escape)
        escapable = re.escape(self.delimiter + self.quote + self.escape)
        return re.sub(f"{escape}[{escapable}]?", lambda match: match[0] if match[0][1:] else match[0] * 2, text)

    def strip_padding(self, records: str) -> str:
        """Remove the spaces around quoted fields. Arrow takes a quote for text unless it is first in its field."""
        if not self.padding or not self.quote or (f" {self.quote}" not in records and f"{self.quote} " not in records):
            return records
        padded_field = f"{self.padding}({self.quoted_field}){self.padding}(.)|({self.bare_field}.)"
        return re.sub(padded_field, r"\1\2\3", records, flags=re.DOTALL)

    # Parts of regular expressions. Their repeats are possessive, so that they never backtrack.

    @property
    def record(self) -> str:
        return f"{self.leading_fields}{self.field}(?:{LINE_END})"

    @property
    def open_record(self) -> str:
        """A record up to where its last field would need a closing quote."""
        return self.leading_fields + self.padding + self.open_field()

    @property
    def leading_fields(self) -> str:
        """Any number of fields, each with its delimiter."""
        return f"(?:{self.field}{re.escape(self.delimiter)})*+"

    @property
    def field(self) -> str:
        return f"(?:{self.padding}{self.quoted_field}{self.padding}|{self.bare_field})"

    @property
    def quoted_field(self) -> str:
        return self.open_field() + re.escape(self.quote)

    def open_field(self, without: str = "") -> str:
        """A quoted field without its closing quote."""
        return re.escape(self.quote) + self.quoted_text(without)

    def quoted_text(self, without: str = "") -> str:
        """Text between quotes, up to any of the characters in `without`."""
        quote = re.escape(self.quote)
        escape = re.escape(self.escape)
        escaped = f"|{escape}[{quote}{escape}]?+" if escape else ""
        line_ends = "" if self.multiline else r"\r\n"
        return f"(?:[^{quote}{escape}{line_ends}{re.escape(without)}]++|{quote}{quote}{escaped})*+"

    @property
    def bare_field(self) -> str:
        return f"(?!{self.padding}{re.escape(self.quote)}){self.bare_text()}"

    def bare_text(self, without: str = "") -> str:
        """Text up to the next delimiter or line end, or up to any of the characters in `without`."""
        escape = re.escape(self.escape)
        delimiter = re.escape(self.delimiter)
        escaped = f"|{escape}[{delimiter}{escape}]?+" if escape else ""
        return f"(?:[^{delimiter}{escape}\r\n{re.escape(without)}]++{escaped})*+"

    @property
    def padding(self) -> str:
        return "" if self.delimiter == " " else " *+"
