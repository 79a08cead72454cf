"""The recipes that `regcli init` would write, as candidates for a diagnosis or a guided search."""

from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.starter.images import BACKBONE_SIDE, image_recipe, transfer_recipe
from regcli.starter.recipe import Recipe
from regcli.starter.tables import table_recipe
from regcli.store.studies import Params
from regcli.studies.moves import Move


def list_recipes(config: Config, dataset: Dataset) -> list[Move]:
    if dataset.world:
        return []
    if not dataset.preprocessing.images:
        return [_to_move("Use the table network", table_recipe(dataset), config)]
    moves = []
    if config.data.source == "folder":
        recipe = transfer_recipe(dataset) | {"data": [("image_size", BACKBONE_SIDE, "")]}
        text = "Use the frozen backbone that init writes" if config.model.pretrained else "Use a pretrained model"
        moves.append(_to_move(text, recipe, config))
    if not config.model.pretrained:
        moves.append(_to_move("Use the convolutional network that init writes", image_recipe(dataset), config))
    return moves


def _to_move(text: str, recipe: Recipe, config: Config) -> Move:
    """Return the move that replaces the network, its training and its regularizers, and keeps the split and metric."""
    changes: Params = {"model": {}, "train": {}, "regularizers": {}}
    changes |= {f"{section}.{key}": value for section, lines in recipe.items() for key, value, _ in lines}
    changes["train.metric"] = config.train.metric
    if config.train.metric == "loss":
        changes["train.loss"] = config.train.loss
    return Move(text, text, changes, aim="recipe")
