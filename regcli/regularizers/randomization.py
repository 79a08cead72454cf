"""Domain randomization: how widely each factor of a synthesized world varies. `regcli.data.synthetic` renders it."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from regcli.regularizers.base import ON, Card, Problem, Regularizer
from regcli.settings import Range


class DomainRandomization(Regularizer):
    card = Card(
        does="Varies the world while images are synthesized, so widely that reality looks like one more variation.",
        helps="When you can draw or simulate the objects, but have few photos of them or none.",
        usual="true, which sets every factor to 1; or one strength for all; or a strength for each factor",
        source="Tobin et al. 2017",
    )
    ablates_fields = True

    camera: float = Field(0.0, ge=0, le=1, description="The viewpoint, perspective and lens.")
    lighting: float = Field(
        0.0, ge=0, le=1, description="The brightness, direction and colour of the light, and shadows."
    )
    position: float = Field(
        0.0,
        ge=0,
        le=1,
        description=(
            "The object's place and size; in a simulator, its turn. A position that is the label always varies."
        ),
    )
    textures: float = Field(0.0, ge=0, le=1, description="Backgrounds and surfaces.")
    distractors: float = Field(0.0, ge=0, le=1, description="Clutter around and in front of the object.")
    noise: float = Field(0.0, ge=0, le=1, description="Blur, low resolution and sensor noise.")

    @classmethod
    def expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, dict | cls):
            return value
        return dict.fromkeys(cls.model_fields, 1.0 if str(value).lower() in ON else value)

    @classmethod
    def usual(cls, problem: Problem) -> Regularizer:
        return cls.model_validate(True)

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        return (
            {}
            if problem.synthetic
            else {"": "it needs data.source templates or mujoco; augmentation varies images that exist"}
        )


FACTOR_RANGE = Range(low=0.25, high=1, step=0.25, off=True)
