"""Availability check for the libraries in the `studies` extra."""

from importlib.util import find_spec

from schemas.errors import UserError


def require_libraries(*module_names: str) -> None:
    """Raise UserError with installation instructions if any of `module_names` is missing."""
    if missing_names := [name for name in module_names if not find_spec(name)]:
        raise UserError(
            f"This study needs {' and '.join(missing_names)}. In the emsrisk source directory, "
            'using the pip of the emsrisk environment, run: pip install ".[studies]"'
        )
