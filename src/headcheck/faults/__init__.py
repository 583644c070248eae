"""The catalogue of faults: what each is called, why it matters and how to think about the fix."""

from __future__ import annotations

import difflib
import textwrap

from headcheck.faults import attention, basics, blocks, loop, masks, models, training, variants
from headcheck.faults.fault import Fault

__all__ = ["FAULTS", "SEVERITIES", "Fault", "explain"]

# In the order in which to fix them: a slip in a small part spoils everything that is built on it.
_GROUPS = (
    basics.RUNNING,
    basics.SOFTMAX,
    basics.NORMS,
    basics.POSITIONS,
    attention.SCORES,
    attention.HEADS,
    masks.MASKS,
    variants.VARIANTS,
    variants.CACHE,
    variants.EXPERTS_AND_IMAGES,
    blocks.PARAMETERS,
    blocks.WIRING,
    models.MODELS,
    models.USING,
    training.PARTS,
    loop.LOOP,
)
FAULTS: dict[str, Fault] = {fault.id: fault for group in _GROUPS for fault in group}

SEVERITIES = {
    "error": "fails a check",
    "warning": "passes, unless you use --strict or an assignment forbids it",
    "note": "is advice on valid code, and never fails",
}


def explain(fault_id: str) -> str:
    """One fault as text for a terminal. An unknown id raises LookupError, which names the nearest ones."""
    if fault_id not in FAULTS:
        raise LookupError(_unknown(fault_id))
    fault = FAULTS[fault_id]
    sections = {
        f"{fault.id} ({fault.severity}: it {SEVERITIES[fault.severity]})": fault.headline,
        "Why it matters": fault.why,
        "How to fix it": fault.fix,
        "How headcheck knows": f"It names this fault only when {fault.confirmed}.",
    }
    return "\n\n".join(f"{title}\n{_paragraph(text)}" for title, text in sections.items())


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 79, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _unknown(fault_id: str) -> str:
    wanted = fault_id.lower()
    close = [known for known in FAULTS if wanted and wanted in known] or difflib.get_close_matches(wanted, FAULTS)
    advice = f"Did you mean: {', '.join(close)}?" if close else "Copy the id from a report, or see docs/faults.md."
    return f"There is no fault called {fault_id!r}. {advice}"
