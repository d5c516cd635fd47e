"""The state dicts that the code of PDAN's authors saves, as networks."""

from pathlib import Path

from actdet.detectors.pdan import Pdan
from actdet.errors import InputError
from actdet.state_dicts import load_state


def read_pdan(path: Path) -> Pdan:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        state = {key.removeprefix("stage1."): t for key, t in load_state(path).items()}
    except ValueError as error:
        raise InputError(
            f"{path}: is damaged, or holds a whole pickled model, which could run any code. If you "
            "trust it, load it with its authors' code and save model.state_dict() instead."
        ) from error
    try:
        width, inputs, _ = state["conv_1x1.weight"].shape
        network = Pdan(
            inputs=inputs,
            classes=len(state["conv_out.bias"]),
            width=width,
            blocks=sum(key.endswith("rel_t") for key in state),
        )
        network.load_state_dict(state)
    except (KeyError, ValueError, RuntimeError, AttributeError, TypeError) as error:
        raise InputError(f"{path}: is not a state dict of the authors' one-stage PDAN.") from error
    return network.eval()
