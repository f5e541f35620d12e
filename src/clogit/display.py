"""How results show themselves: in a terminal, in a notebook, in Quarto's Word output, and to tab completion."""

import re
from typing import Any


class Documented:
    """Completes only to the members that the reference documents, by a docstring or under Attributes."""

    def __dir__(self) -> list[str]:
        owners = type(self).__mro__
        listed = re.findall(r"^ +(\w+)(?: \(.*\))?: ", "\n".join(each.__doc__ or "" for each in owners), re.MULTILINE)

        def is_documented(name: str) -> bool:
            member = getattr(type(self), name, None)
            return name in listed or (hasattr(member, "__get__") and bool(member.__doc__))

        return [name for name in super().__dir__() if name.startswith("__") or (name[0] != "_" and is_documented(name))]


class Summarised(Documented):
    """A result that shows as its `summary()`."""

    summary: Any

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary()._repr_html_())

    def _repr_markdown_(self) -> str:
        return str(self.summary()._repr_markdown_())
