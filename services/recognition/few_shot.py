"""Few-shot training, which runs on the gateway's CPU whichever backend classifies."""

from typing import TYPE_CHECKING

from strokewise.services.codec import decode_examples
from strokewise.services.executor import BoundedExecutor
from strokewise.services.registry.backends import LiveModel
from strokewise.services.registry.model_manager import ModelManager
from strokewise.v1 import recognition_pb2 as pb

if TYPE_CHECKING:
    from strokewise.inference.cpu_model import CpuModel


class FewShotTrainer:
    """Fits few-shot models on `executor`, from the CPU model that `model_manager` caches."""

    def __init__(self, model_manager: ModelManager, executor: BoundedExecutor) -> None:
        self._model_manager, self._executor = model_manager, executor

    async def fit_model(self, base_model: LiveModel, lesson: pb.Lesson) -> "CpuModel":
        """Returns a new model with the classes of `lesson`. `base_model` is unchanged.

        Raises:
            InputError: An example is invalid, or `lesson` has too few labels or too many examples.
            OverloadError: The executor's queue is full.
        """
        from strokewise.training.few_shot import fit_few_shot_model

        return await self._executor.run(
            lambda: fit_few_shot_model(
                self._model_manager.get_cpu_model(base_model.version),
                decode_examples(lesson),
                lesson.add,
            )
        )
