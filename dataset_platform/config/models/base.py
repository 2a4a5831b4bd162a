"""What the keys of a section mean, from the docstrings under its fields. Read on demand, since reading is slow."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise

from pydantic import BaseModel


@cache
def key_descriptions(model: type[BaseModel]) -> dict[str, str]:
    """By YAML key."""
    found = {}
    for own in reversed([base for base in model.__mro__ if issubclass(base, BaseModel) and base is not BaseModel]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(own))).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
    return {field.alias or name: found[name] for name, field in model.model_fields.items() if name in found}
