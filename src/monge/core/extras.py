"""Importing what only an optional extra installs."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        advice = f"monge's '{extra}' extra installs it: in a clone of monge, run pip install '.[{extra}]'"
        raise ModuleNotFoundError(f"{purpose} needs {error.name}. {advice}", name=error.name) from None
