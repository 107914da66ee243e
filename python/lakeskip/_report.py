"""What an operation gives."""

import html
import json
from typing import Any


class Report(dict[str, Any]):
    """The command's `--json` object. Its keys are attributes too, and it prints as the command does."""

    def __init__(self, shown: tuple[str, str]) -> None:
        super().__init__(json.loads(shown[0]))
        self._text = shown[1].rstrip()

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the report has no {name!r}; it has {', '.join(self)}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._text)}</pre>"
