"""Exporting a model as one ONNX file that runs without regcli."""

import json
import logging
import warnings
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from regcli import __version__
from regcli.data.scaling import unscale_feature
from regcli.errors import UserError
from regcli.inference.model import Member, Model
from regcli.store import atomic
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Record

TOLERANCE = 1e-3  # of a probability, or of a target's standard deviation
MAX_BYTES = 2**31 - 2**24  # one ONNX file holds under 2 GiB, and the graph needs some of that


class Exported(Record):
    output: str
    input: str
    largest_difference: float
    notes: list[str]


@dataclass(frozen=True)
class Interface:
    """The features that the file takes: all that any of its networks takes. Both are empty for images and arrays."""

    features: list[str]
    codes: dict[str, list[str]]  # for each feature "COLUMN code", the categories that 1, 2, … stand for

    @classmethod
    def of(cls, preprocessings: list[Preprocessing]) -> "Interface":
        features = dict.fromkeys(name for each in preprocessings for name in each.feature_names)
        codes: dict[str, set[str]] = defaultdict(set)
        for column in (column for each in preprocessings for column in each.coded_columns):
            codes[column.name].update(column.rare_categories)
        return cls(list(features), {name: sorted(categories) for name, categories in codes.items()})


class RowScaler(nn.Module):
    """Turns unscaled features into a network's inputs, as `encode_rows` and `scale_rows` do."""

    def __init__(self, preprocessing: Preprocessing, interface: Interface) -> None:
        super().__init__()
        # Folds may have seen different categories, so each picks its own features, and renumbers its codes.
        place_of = {name: place for place, name in enumerate(interface.features)}
        own_places = [place_of[name] for name in preprocessing.feature_names] or range(preprocessing.shape[0])
        self.own_features, self.own_codes = torch.tensor(own_places), []
        for column in preprocessing.coded_columns:
            code_of = {category: code for code, category in enumerate(column.rare_categories, 1)}
            self.own_codes.append(torch.tensor([0.0, *(code_of.get(name, 0) for name in interface.codes[column.name])]))
        count, largest = preprocessing.shape[0], float(np.finfo(np.float32).max)
        most_codes = max((len(column.missing_codes) for column in preprocessing.columns), default=0)
        fill = np.zeros(count) if preprocessing.columns else np.array(preprocessing.mean)
        limits, codes = np.tile([-largest, largest], (count, 1)), np.full((count, most_codes), np.nan)
        tails, flagged = np.tile([-largest, largest, 1], (count, 1)), np.arange(count)
        for column, place in preprocessing.locate_columns():
            fill[place] = column.fill
            limits[place] = column.limits or limits[place]
            codes[place, : len(column.missing_codes)] = column.missing_codes
            if column.flags_missing:
                flagged[place + 1] = place
        for place, found in preprocessing.tails.items():
            tails[place] = found

        def constant(values: object) -> Tensor:
            return torch.tensor(np.clip(np.array(values), -largest, largest), dtype=torch.float32)

        self.fill, self.mean, self.std = constant(fill), constant(preprocessing.mean), constant(preprocessing.std)
        self.lowest, self.highest = map(constant, limits.T)
        self.low, self.high, self.width = map(constant, tails.T)
        self.codes = [constant(values) for values in codes.T]
        self.flagged = torch.tensor(flagged)  # for a flag, the number that it is about; for other features, itself
        self.is_flag = self.flagged != torch.arange(count)

    def forward(self, x: Tensor) -> Tensor:
        x = x.index_select(1, self.own_features)
        if count := len(self.own_codes):
            codes = [own[x[:, place].long().clamp(0, len(own) - 1)] for place, own in enumerate(self.own_codes, -count)]
            x = torch.cat([x[:, :-count], torch.stack(codes, 1)], 1)
        missing = x.isnan() | (x < self.lowest) | (x > self.highest)
        for code in self.codes:
            missing = missing | (x == code)
        x = torch.where(missing, self.fill, x)
        x = torch.where(self.is_flag, torch.maximum(x, missing.float().index_select(1, self.flagged)), x)
        inside = torch.minimum(torch.maximum(x, self.low), self.high)
        x = inside + (x - inside).sign() * self.width * ((x - inside).abs() / self.width).log1p()
        return (x - self.mean) / self.std


class Standalone(nn.Module):
    """Turns raw inputs into the mean of the members' probabilities or targets."""

    def __init__(self, members: list[Member], interface: Interface) -> None:
        super().__init__()
        self.members, self.registered = members, nn.ModuleList(members)
        self.scalers = [
            m.inputs.standardize if m.preprocessing.images else RowScaler(m.preprocessing, interface) for m in members
        ]

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([_predict(member, scale(x)) for member, scale in zip(self.members, self.scalers)]).mean(0)


def _predict(member: Member, x: Tensor) -> Tensor:
    preprocessing, outputs = member.preprocessing, member.network(x)
    if preprocessing.classes:
        return outputs.softmax(1)
    values = outputs * x.new_tensor(preprocessing.target_std) + x.new_tensor(preprocessing.target_mean)
    return values.exp() if preprocessing.target_transform == "log" else values


def export(model: Model, output: Path) -> Exported:
    try:
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ImportError:
        raise UserError('Export needs the onnx extra. In regcli\'s folder, run: pip install ".[onnx]"') from None
    preprocessing = model.preprocessing
    interface = Interface.of([member.preprocessing for member in model.members])
    if (
        len(
            {
                None if m.preprocessing.columns else (m.preprocessing.shape, m.preprocessing.center_crop)
                for m in model.members
            }
        )
        > 1
    ):
        raise UserError("These runs take different inputs, so they cannot share one file. Export one of them.")
    size = sum(tensor.nbytes for member in model.members for tensor in member.state_dict().values())
    if size > MAX_BYTES:
        raise UserError(
            f"The weights take {size / 1e9:.1f} GB, and an ONNX file holds {MAX_BYTES / 1e9:.1f} GB at most. "
            "Export fewer runs, or a smaller network."
        )
    whole, random = Standalone(model.members, interface).eval(), torch.Generator().manual_seed(0)
    if preprocessing.images:
        height, width, channels = preprocessing.shape
        examples = torch.rand(5, channels, height, width, generator=random)
        low, high = preprocessing.pixel_range
        scale = f"pixel / {high:g}" if not low else f"(pixel - {low:g}) / {high - low:g}"
        crop = preprocessing.center_crop
        resized = f"resized from a central square of {crop:g} of the shorter side" if crop else "resized whole"
        described = (
            f"float32 (batch, {channels}, {height}, {width}): {'RGB' if channels == 3 else 'grey'} images, "
            f"{resized}, as {scale}"
        )
    else:
        scaled = torch.randn(5, *preprocessing.shape, generator=random).numpy()
        features = [unscale_feature(values, place, preprocessing) for place, values in enumerate(scaled.T)]
        features += [np.zeros(5)] * (len(interface.features) - len(features))  # those of other folds
        examples = torch.tensor(np.stack(features, 1), dtype=torch.float32)
        described = f"float32 (batch, {len(features)}): unscaled features, NaN where a number is missing"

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
        "features": interface.features,
        "codes": interface.codes,
        "decision_offsets": model.offsets,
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
    unit = np.array(preprocessing.target_std or 1) * (np.abs(ours) if preprocessing.target_transform == "log" else 1)
    difference = float((np.abs(theirs - ours) / (unit + 1e-3 * np.abs(ours))).max())
    if not difference <= TOLERANCE:
        raise UserError(f"The ONNX model differs from the PyTorch model by {difference:.2g}, so it was not written.")
    atomic.write(output, content)
    return Exported(output=str(output), input=described, largest_difference=difference, notes=model.notes)
