"""Whether code may be given padding between real tokens. One that relies on its coming last is not held to more."""

from __future__ import annotations

from dataclasses import replace

from ..harness import Harness, Unit


def pads_by_token(subject: Harness) -> bool:
    return any(form.encoding == "token" for form in subject.masks)


def hides_padded_keys(subject: Harness) -> bool:
    """A causal layer need not: no real token sees the padding after it anyway."""
    if not any(
        form.is_padding and form.encoding not in ("lengths", "after first") and not form.most_padding
        for form in subject.masks
    ):
        return False
    layers = subject.build(subject.probe.but(masked=True)).judged().layers
    masked = [(layer.hidden, layer.sight.mask) for layer in layers if layer.sight and layer.sight.mask is not None]
    return bool(masked) and all((hidden | mask[:, None]).all() for hidden, mask in masked)


def counts_its_padding(unit: Unit) -> bool:
    """Whether some layer hides as many keys as are padding, but the last ones."""
    for layer in unit.judged().layers:
        if layer.sight and layer.sight.mask is not None:
            counted = replace(layer.sight, mask=layer.sight.mask.sort(descending=True).values)
            wanted, asked = (sight.visible(*layer.hidden.shape[2:]) for sight in (counted, layer.sight))
            if ((wanted != asked) & layer.real).any() and not ((wanted == layer.hidden) & layer.real).any():
                return True
    return False
