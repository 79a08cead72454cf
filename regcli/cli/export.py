"""`regcli export`."""

from pathlib import Path

from regcli.cli.options import Force, Json, Output, Source, Trained


def export(
    runs: Trained, output: Output = Path("model.onnx"), model: Source = None, json: Json = False, force: Force = False
) -> None:
    """Write an ONNX model that runs without regcli."""
    from regcli import api
    from regcli.cli.screen import Screen
    from regcli.store import outputs

    loaded = api.load(*runs, model=model, device="cpu")
    outputs.ONNX_MODEL.check(output, force)

    from regcli.inference.export import export

    exported, screen = export(loaded, output), Screen(stderr=json)
    for note in exported.notes:
        screen.line(note, style="yellow")
    screen.line(f"Wrote {output}; onnxruntime agrees with PyTorch to {exported.largest_difference:.1g}.")
    screen.line(f"Input: {exported.input}")
    if json:
        print(exported.model_dump_json(indent=1))
