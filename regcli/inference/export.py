"""A model as one ONNX file that needs nothing of regcli."""

import json
import logging
import warnings
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from regcli import __version__
from regcli.errors import UserError
from regcli.inference.model import Member, Model
from regcli.store import atomic
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Record

TOLERANCE = 1e-3  # of a probability, or of a target's standard deviation


class Exported(Record):
    output: str
    input: str
    largest_difference: float


class Standalone(nn.Module):
    """From raw inputs to the mean of the members' probabilities or targets."""

    def __init__(self, members: list[Member]) -> None:
        super().__init__()
        self.members, self.listed = members, nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self._values(member, x) for member in self.members]).mean(0)

    def _values(self, member: Member, x: Tensor) -> Tensor:
        preprocessing = member.preprocessing
        if preprocessing.images:
            outputs = member.network(member.inputs.standardized(x))
        else:
            filled = torch.where(x.isnan(), x.new_tensor(_fills(preprocessing)), x)
            outputs = member.network((filled - x.new_tensor(preprocessing.mean)) / x.new_tensor(preprocessing.std))
        return (
            outputs.softmax(1)
            if preprocessing.classes
            else outputs * x.new_tensor(preprocessing.target_std) + x.new_tensor(preprocessing.target_mean)
        )


def export(model: Model, output: Path) -> Exported:
    try:
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ImportError:
        raise UserError('Export needs the onnx extra. In regcli\'s folder, run: pip install ".[onnx]"') from None
    preprocessing = model.preprocessing
    if any(
        (m.preprocessing.shape, _feature_names(m.preprocessing)) != (preprocessing.shape, _feature_names(preprocessing))
        for m in model.members
    ):
        raise UserError("These runs take different inputs, so they cannot share one file. Export one of them.")
    whole, random = Standalone(model.members).eval(), torch.Generator().manual_seed(0)
    if preprocessing.images:
        height, width, channels = preprocessing.shape
        examples = torch.rand(5, channels, height, width, generator=random)
        low, high = preprocessing.pixel_range
        scale = f"pixel / {high:g}" if not low else f"(pixel - {low:g}) / {high - low:g}"
        described = (
            f"float32 (batch, {channels}, {height}, {width}): {'RGB' if channels == 3 else 'grey'} images, "
            f"resized whole, as {scale}"
        )
    else:
        examples = torch.randn(5, *preprocessing.shape, generator=random) * torch.tensor(
            preprocessing.std
        ) + torch.tensor(preprocessing.mean)
        described = f"float32 (batch, {preprocessing.shape[0]}): unscaled features, NaN where a number is missing"

    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
            program = torch.onnx.export(
                whole,
                (examples[:2],),
                input_names=["input"],
                output_names=["probabilities" if preprocessing.classes else "prediction"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        raise UserError(
            f"torch cannot express this network in ONNX: {str(error.__cause__ or error).splitlines()[0][:300]}"
        ) from None
    assert program
    proto = program.model_proto
    for node in (*proto.graph.node, *(node for function in proto.functions for node in function.node)):
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    facts = {
        "classes": preprocessing.classes,
        "targets": preprocessing.targets,
        "features": _feature_names(preprocessing),
    }
    for key, value in (
        {k: json.dumps(v) for k, v in facts.items() if v} | {"input": described, "regcli": __version__}
    ).items():
        proto.metadata_props.add(key=key, value=value)
    content = proto.SerializeToString()

    theirs = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(
        None, {"input": examples.numpy()}
    )[0]
    ours = whole(examples).numpy()
    difference = float((np.abs(theirs - ours) / (np.array(preprocessing.target_std or 1) + 1e-3 * np.abs(ours))).max())
    if not difference <= TOLERANCE:
        raise UserError(f"The ONNX model differs from the PyTorch model by {difference:.2g}, so it was not written.")
    atomic.write(output, content)
    return Exported(output=str(output), input=described, largest_difference=difference)


def _feature_names(preprocessing: Preprocessing) -> list[str]:
    return [name for column in preprocessing.columns for name in column.features]


def _fills(preprocessing: Preprocessing) -> list[float]:
    return [
        column.fill if name == column.name else 0.0 for column in preprocessing.columns for name in column.features
    ] or preprocessing.mean
