"""The record of few-shot training in a model card, under `training["taught"]`."""

import msgspec

from strokewise.common.errors import ModelError
from strokewise.models.model_file import ModelCard
from strokewise.training.class_losses import ClassLoss

FEW_SHOT_RECORD_KEY = "taught"


class FewShotRecord(msgspec.Struct, frozen=True):
    """The base model's version, the example count, and whether the base's classes were kept.

    The last two fields accumulate over repeated teaching. Models taught by 0.3.0 lack them.
    """

    base: str = ""
    examples: int = 0
    add: bool = False
    example_hashes: tuple[str, ...] = ()  # from `data.splits.hash_strokes`
    estimated_losses: tuple[ClassLoss, ...] = ()


def read_few_shot_record(card: ModelCard) -> FewShotRecord:
    """Return the card's record, which is empty for a model that was not taught.

    Raises:
        ModelError: If the record is malformed.
    """
    try:
        return msgspec.convert(card.training.get(FEW_SHOT_RECORD_KEY, {}), FewShotRecord)
    except msgspec.ValidationError as error:
        raise ModelError(f"model {card.version} has a corrupt teaching record ({error})") from None
