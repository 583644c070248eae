"""Faults of the training loop, which `headcheck run` sees as the script runs."""

from headcheck.faults.fault import Fault, group

LOOP = group(
    "The training loop",
    Fault(
        "weights-never-updated",
        headline="The weights never change, so the model cannot learn.",
        why="The loss only wanders from batch to batch, around its first value.",
        fix="Each step needs, in this order: clear the gradients, `loss.backward()`, `optimizer.step()`, with its "
        "brackets. Build the optimiser after the model, from the parameters of the model that you call.",
        confirmed="gradients are worked out and never applied, or no step has a gradient to apply",
    ),
    Fault(
        "optimizer-misses-parameters",
        headline="Some weights get gradients and are never updated.",
        why="They keep their first, random values, and the rest of the model has to work around them.",
        fix="Every parameter belongs in one of the optimiser's groups, also those of a layer that you add or replace "
        "later. To freeze one on purpose, set its `requires_grad` to False.",
        confirmed="a weight has a gradient, and is exactly as it was after steps that changed the others",
    ),
    Fault(
        "gradients-not-zeroed",
        headline="Gradients are not cleared, so each step also applies those of earlier steps.",
        why="`backward` adds to what is there. The sum grows without end and points where the model has been, so "
        "the loss falls at first and then stalls or swings.",
        fix="Call `zero_grad()` on every optimiser once for each step: before `backward`, or after `step`.",
        confirmed="gradients that one step applied are still there, and are applied again",
    ),
    Fault(
        "gradients-discarded",
        headline="Gradients are cleared while they are being accumulated, so a step uses only its last batch.",
        why="The other batches cost time and teach nothing, and the batch is far smaller than you think.",
        fix="Clear the gradients once for each step, outside the loop over the batches that make it up.",
        confirmed="for every step, the gradients of some backward passes are cleared before any step has used them",
    ),
    Fault(
        "clip-misplaced",
        headline="Gradients are clipped at the wrong moment, so the step does not get the limit that you set.",
        why="Before `backward` or after the step, clipping does nothing, and one bad batch can still wreck the "
        "weights. Before a scaler has unscaled them, it shrinks every gradient to almost nothing.",
        fix="The order is `backward`, the scaler's `unscale_` if there is one, the clipping, and then the step.",
        confirmed="no clipping ever comes between the unscaled gradients of a backward pass and their step",
    ),
    Fault(
        "targets-not-shifted",
        headline="The model is trained to predict a token that it was given, not the next one.",
        why="Copying is easy, so the loss drops to nearly zero. When it generates, the model repeats one token.",
        fix="The target at each position is the token after it. Shift once: in the data, with `x = t[:-1]` and "
        "`y = t[1:]`, or in the loss.",
        confirmed="each target is a token that its position was given, and nothing else shifts them",
    ),
    Fault(
        "targets-shifted-twice",
        headline="The model is trained to predict the token two places ahead.",
        why="The loss stays high, and the generated text skips every other token.",
        fix="Shift in the data or in the loss, not in both. A `transformers` model shifts its `labels` itself, so "
        "give it the inputs as they are.",
        confirmed="each target equals the input two positions on",
    ),
    Fault(
        "loss-not-finite",
        headline="The loss is NaN or infinite.",
        why="One step with such a gradient turns the weights to NaN, and they never recover.",
        fix="If it is so at once, look for the logarithm of zero, or a row that a mask hides wholly. If it comes "
        "after some steps, lower the learning rate.",
        confirmed="it is so in the last backward passes that were watched",
    ),
    Fault(
        "padding-in-loss",
        headline="Padding counts in the loss.",
        why="Padding is easy to predict, so the loss looks better than it is, and depends on how much there is.",
        fix="Give the loss `ignore_index=` your padding id, or set the padded targets to -100.",
        confirmed="positions in the padded tail of a row get a gradient from the loss",
        severity="warning",
    ),
    Fault(
        "schedule-not-applied",
        headline="There is a schedule for the learning rate, and the optimiser's rate never changes.",
        why="Training runs at one rate throughout. If that is the first rate of a warm-up, it barely moves.",
        fix="Call `scheduler.step()` after `optimizer.step()`. To set a rate by hand, write it to `group['lr']` "
        "for each of `optimizer.param_groups`.",
        confirmed="the rate stays as it is while a variable for it changes, or while nothing can step its scheduler",
        severity="warning",
    ),
    Fault(
        "trained-in-eval-mode",
        headline="Steps are taken in eval mode, with dropout off.",
        why="The model trains without the dropout that you gave it, and overfits sooner.",
        fix="`model.eval()` lasts until `model.train()`. Call that after each evaluation, or before each epoch.",
        confirmed="the model is in eval mode, and its dropout idle, in a pass that is trained on",
        severity="warning",
    ),
    Fault(
        "evaluated-in-training-mode",
        headline="A loss that is only reported is measured with dropout on.",
        why="It is noisy and too high, so you compare runs, and choose checkpoints, by the wrong number.",
        fix="Call `model.eval()` before evaluating, and `model.train()` after. `torch.no_grad()` does not turn "
        "dropout off.",
        confirmed="dropout is active in a pass whose loss no backward pass uses",
        severity="warning",
    ),
)
