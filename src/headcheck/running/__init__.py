"""Check implementations in child processes that can crash or be killed without harm to the caller.

    report = supervise("gpt.py", Options(), seconds=60)

    jobs = [Job(path, options, seconds=60, prepare=enter_sandbox) for path in paths]
    for index, report in supervise_many(jobs, workers=4):  # as each one finishes; needs no threads
        ...

Whatever the learner's code does, the result is a Report. After a hard crash or a hang in C the running check fails
with a finding, the rest of that component and of those built on it are blocked, and the others go on in a fresh
child. Limits are in processor time. Past one, code fails if it is asleep or inside a loop that need never end. Other
code is only slow, and is unchecked.

On Linux a child is forked for each job, and if there are several the caller imports torch once for all. Elsewhere, or
with HEADCHECK_START=spawn, each child is a new interpreter. A Job travels to the child by pickle on every platform, so
`prepare` and `finish` are module-level functions, partials of them, or bound methods. Only validated lines of JSON
come back.
"""

from headcheck.running.job import Job, SetupError
from headcheck.running.supervisor import Supervisor, supervise, supervise_many

__all__ = ["Job", "SetupError", "Supervisor", "supervise", "supervise_many"]
