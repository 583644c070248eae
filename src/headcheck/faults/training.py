"""Faults of the hand-written parts of training: backward passes, losses, optimisers, schedules, samplers, batches."""

from headcheck.faults.fault import Fault, group

PARTS = group(
    "The parts of training",
    Fault(
        "backward-wrong",
        headline="A hand-written backward pass disagrees with the derivative of its own forward pass.",
        why="The weights move in a direction that is only roughly downhill, or not at all. The loss often still "
        "falls, and then stalls well above where it should.",
        fix="Undo the forward pass one line at a time, last line first. Each gradient has the shape of its value, and "
        "a value that was used several times, such as a bias, gets the sum over all its uses.",
        confirmed="nudging that value and running your forward pass again, at two step sizes, gives another slope",
    ),
    Fault(
        "loss-overflow",
        headline="The loss is infinite or NaN on large logits.",
        why="Logits grow as a model trains. In float32 exp overflows above 88 and rounds to 0 below -104, so a "
        "healthy run turns to NaN without warning.",
        fix="Never take the log of a softmax. Subtract each row's own maximum, and then use: log of the sum of "
        "exps, minus the target's logit.",
        confirmed="your loss is finite on ordinary logits, and infinite or NaN on large ones",
    ),
    Fault(
        "loss-counts-ignored",
        headline="Ignored targets add to the loss, or to the count that it is divided by.",
        why="The loss then depends on how much padding a batch happens to have, and so does the size of each step.",
        fix="Sum over the targets that count, and divide by how many of those there are.",
        confirmed="your loss is right while every target counts, and wrong once some are ignored",
    ),
    Fault(
        "adam-bias-correction-wrong",
        headline="Adam's bias correction is missing, or uses the wrong step or beta.",
        why="Both moments start at zero, so they are too small at first. Uncorrected, the first steps are several "
        "times too large, just when training is least stable.",
        fix="At step t, counted from 1 and once for each call of `step`, divide the first moment by `1 - beta1 ** t` "
        "and the second by `1 - beta2 ** t`. Store the moments as they were before that.",
        confirmed="your steps follow Adam's moments, and only their correction differs",
    ),
    Fault(
        "optimizer-state-lost",
        headline="The optimiser's moments or its step count are not carried to the next step.",
        why="Every step is then a first step. Nothing is averaged, and Adam comes down to following the sign of each "
        "noisy gradient.",
        fix="`m = beta * m + ...` makes a new tensor and leaves the stored one as it was. Store it back, or update "
        "it in place. Create the state only once.",
        confirmed="a step comes out as it would with that part of the state reset",
    ),
    Fault(
        "weight-decay-coupled",
        headline="This AdamW adds the weight decay to the gradient, which makes it plain Adam with an L2 penalty.",
        why="The decay is then divided by the root of the second moment, so weights with large gradients hardly decay.",
        fix="Keep the decay out of the gradient and the moments. Shrink the weights by `lr * weight_decay` directly.",
        confirmed="your steps equal your own steps without decay, once the decay is added to each gradient",
    ),
    Fault(
        "schedule-jumps",
        headline="The learning rate jumps where warm-up ends.",
        why="Warm-up is there to avoid a sudden change. A jump up can wreck the run, and a jump down wastes it.",
        fix="Put the last step of warm-up into both formulas: each must give the peak rate. The decay's progress "
        "starts from 0 there, and its height is the peak minus the floor.",
        confirmed="the rate changes far more in that one step than in the steps on either side",
    ),
    Fault(
        "schedule-rebounds",
        headline="The learning rate rises again after the last step of its decay.",
        why="A cosine goes back up. A run that is resumed or extended undoes its own annealing.",
        fix="Cap the progress at 1, or return the final rate once the decay is over.",
        confirmed="a step after the end has a higher rate than the step before it",
    ),
    Fault(
        "clip-per-tensor",
        headline="Each gradient is clipped by its own norm, not by the norm of all of them together.",
        why="That turns the step in another direction, and the whole gradient can still be far above the limit.",
        fix="First add up the squares of every gradient and take one root. Then scale them all by one factor.",
        confirmed="every gradient comes out with the limit as its own norm",
    ),
    Fault(
        "clip-scales-up",
        headline="Gradients that are under the limit are scaled too.",
        why="Every step then has the same size, so training cannot settle as the gradients shrink.",
        fix="Scale only when the norm is above the limit, or cap the factor at 1.",
        confirmed="gradients whose norm is under the limit come out changed",
    ),
    Fault(
        "clip-iterator-exhausted",
        headline="Clipping goes through the parameters twice, and `model.parameters()` can be read only once.",
        why="The second loop finds nothing, so no gradient is clipped, and no error says so.",
        fix="Make a list of the parameters, or of their gradients, on the first line.",
        confirmed="it clips a list, and leaves the same parameters alone when they come as your own call gives them",
    ),
    Fault(
        "temperature-wrong",
        headline="The temperature does not divide the logits before softmax.",
        why="Multiplying turns the setting round, so that a low temperature gives wilder text. Dividing the "
        "probabilities has no effect, since they are normalised again.",
        fix="Use `softmax(logits / temperature)`.",
        confirmed="your tokens follow softmax at a temperature of 1, and the wrong distribution at another",
    ),
    Fault(
        "top-k-wrong",
        headline="Top-k sampling can draw more or fewer than the k likeliest tokens.",
        why="The tail that it should cut off still gets through, or a likely token is lost. With k = 1 there may be "
        "nothing left to draw.",
        fix="Hide the logits that are strictly below the k-th largest, with minus infinity. If you sample among the "
        "top k alone, map the choice back to its token id.",
        confirmed="the tokens that it draws are not the k likeliest",
    ),
    Fault(
        "top-p-wrong",
        headline="Top-p sampling does not keep the smallest set of likeliest tokens that reaches p.",
        why="Without the token that crosses p, a confident model has nothing left to draw. A mask that is left in "
        "sorted order hides the wrong tokens.",
        fix="Sort, and keep each token if the tokens before it sum to less than p. Then map back to token ids.",
        confirmed="the tokens that it draws are not that set",
    ),
    Fault(
        "batch-window-overruns",
        headline="The last window of a batch can run past the end of the data.",
        why="On a long text it is drawn only once in many thousands of steps, so the run crashes hours in.",
        fix="A window needs one more token than the context, for its last target. So the largest start is "
        "`len(data) - context - 1`.",
        confirmed="on a short text most windows are right, and one at the end is cut short or raises an error",
    ),
)
