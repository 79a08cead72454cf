"""The form in which a recipe gives its settings."""

from typing import Any

Line = tuple[str, Any, str]  # key, value, comment
Recipe = dict[str, list[Line]]  # by section
