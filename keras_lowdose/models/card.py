"""A model's card: how it was made, from what, and how it scored."""

import json
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .. import __version__
from ..core.errors import InputError, first_line
from ..core.marks import STAMP
from ..core.results import Result
from .recipe import Recipe, parse_recipe

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Card(Result):
    """`notes` are the user's own texts; code writes the rest. As a dict it is `card.json`."""

    generator: str = STAMP
    format_version: int = FORMAT_VERSION
    name: str
    made_with: str = f"keras-lowdose {__version__}"
    command: str = ""
    notes: dict[str, str] = field(default_factory=dict)
    recipe: Recipe
    data: dict[str, int] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    initialised_from: "Card | None" = None

    def __getitem__(self, key: str) -> Any:
        return self.recipe.model_dump() if key == "recipe" else super().__getitem__(key)


_CARD = TypeAdapter(Card)


def parse_card(text: str | bytes, name: str) -> Card:
    try:
        fields = json.loads(text)
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {fields['format_version']}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade keras-lowdose."
            )
        parse_recipe(fields["recipe"], f"The recipe in {name}")
        return _CARD.validate_python(fields)
    except InputError:
        raise
    except ValidationError as error:
        cause = f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}"
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError) as error:
        cause = first_line(error)
    raise InputError(f"{name} is not a model card ({cause}). Copy the model again.")
